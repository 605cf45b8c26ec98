"""Gives every host and server an address of its own, and stops what passes between them."""
