"""The ways in which a child carries out its supervisor's instructions, one to a module.

Each has a function `serve`, which calls `ready` once it can take instructions and returns when the channel closes.
"""
