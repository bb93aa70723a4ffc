"""The machinery around the analyses: admitting work, queueing it, running it and recovering it."""
