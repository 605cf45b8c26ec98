"""The worker's supervisor, which talks to Redis. The children that run users' code are in `fleet.executor.child`."""
