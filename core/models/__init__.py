"""Models: each is fitted to training records, and predicts."""
