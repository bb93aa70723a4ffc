"""Looks at a study's records under its model, for what would make a confident answer wrong."""
