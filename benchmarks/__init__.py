"""Kinfold's speed and memory, beside its peers. Run `python -m benchmarks --help`."""
