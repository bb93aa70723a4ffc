"""The `learning_curve` job: prediction error against the size of the training set and the number of markers."""
