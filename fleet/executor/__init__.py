"""Runs jobs in child processes or in the caller. It knows nothing of Redis."""
