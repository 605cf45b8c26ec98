"""Code that runs inside a child process."""
