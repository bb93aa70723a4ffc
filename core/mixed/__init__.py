"""The mixed-model engine: a model is a list of terms, one REML loop finds their covariances, and solvers invert V."""
