"""`fleet autoscale`: keeps as many workers on this host as the published metrics ask for.

The `Autoscaler` reads `DesiredWorkers`, and has a `WorkerGroup` of `WorkerProcess`es for each profile.
It talks to each worker over a `fleet.worker.control_channel`.
"""
