"""The race that `scripts/bench` runs. docs/performance.md describes the method."""
