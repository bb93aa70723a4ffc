"""Genome-wide association: one marker at a time, on top of a null model."""
