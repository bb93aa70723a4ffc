"""Numerics and file readers: arrays in, results out."""
