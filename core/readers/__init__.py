"""Readers of the files that users bring. Each gives the clean file's result, or an error that says what to do."""
