"""Filling in the calls that a smaller panel, or a poor sample, lacks."""
