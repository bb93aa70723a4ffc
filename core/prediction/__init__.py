"""From a fit to ranked candidates: its tables, its stored form, and the scoring of new individuals."""
