"""The worker: a supervisor that talks to Redis, and children (in `child/`) that run the users' code."""
