"""A model laid over the records of a study: its fixed effects and random terms, and who they belong to."""
