"""A program that submits work until SIGTERM, and records what was accepted and how each job ended."""
