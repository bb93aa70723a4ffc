"""Settings, SQL state and blobs. Knows a job as a type, a JSON spec and a state."""
