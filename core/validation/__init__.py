"""How far a prediction can be trusted: schemes that hide phenotypes, strategies that predict them, and metrics."""
