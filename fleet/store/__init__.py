"""Fleet's data in Redis: the names of keys, the calls of scripts, the stored formats and their migrations.

Everything here builds plans, which do no I/O. A connection pool of the transport carries a plan out, blocking or on an
event loop, so the two kinds of client share all their logic.
"""
