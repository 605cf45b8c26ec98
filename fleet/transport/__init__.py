"""Connections, topologies, resending and replication. It is the only code that imports redis, and it knows no jobs."""
