"""Between a design and the engine: the mixed model of some training records, and what its solution says."""
