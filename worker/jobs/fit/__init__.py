"""The `fit` job: estimate a model, rank every candidate, and store what `predict` needs."""
