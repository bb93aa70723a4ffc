"""Simulated breeding data, whose true values are known: a population, a genetic architecture and a trial."""
