"""The `validate` job: hides phenotypes, predicts them, and says how far the predictions can be trusted."""
