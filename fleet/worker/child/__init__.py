"""Code that runs in a worker's child processes."""
