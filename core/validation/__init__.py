"""How far a prediction can be trusted: schemes that hide phenotypes, routes that predict them, and metrics."""
