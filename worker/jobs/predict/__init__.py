"""The `predict` job: score new candidates with a stored fit, without refitting."""
