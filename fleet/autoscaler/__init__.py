"""`fleet autoscale`: keeps as many workers on this host as the published figures ask for.

`loop` reads the figures and has a `crew` for each profile, which holds a `handle` on each worker.
The worker's side is in `fleet.worker.autoscaled`.
"""
