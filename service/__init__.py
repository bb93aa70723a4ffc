"""The HTTP API, the report, the client and the command line."""
