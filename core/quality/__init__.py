"""Tables that let a person check data before any job runs on it."""
