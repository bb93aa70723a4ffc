"""The parts of a request that several job types share."""
