"""Key names, scripts and connections: the only code that talks to Redis.

`jobs`, `work` and `profiles` build plans, which do no I/O. A link from `links` carries a plan out,
blocking or on an event loop, so the two kinds of client share all their logic.
"""
