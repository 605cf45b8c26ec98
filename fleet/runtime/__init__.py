"""Holding leases and running jobs under them: what workers share with callers that run a job themselves."""
