"""The `simulate` job: new datasets whose true values are known."""
