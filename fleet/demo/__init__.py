"""`fleet demo`: a whole fleet on this host.

`run` is the demo that kills a worker and then `checks` the outcome, and `serve` is the one that keeps running.
Both choose some `files`, run `tasks` on them in a `sandbox`, and write to a `screen`.
"""
