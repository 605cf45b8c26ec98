"""Jobs and slots that run in the caller's own process."""
