"""Relationship matrices K: from markers, from a pedigree, or as uploaded."""
