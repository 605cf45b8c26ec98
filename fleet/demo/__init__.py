"""`fleet demo`: a whole fleet on this host, for a few seconds.

`stage`, `tasks` and `crew` make the fleet, and know nothing of what is done with it.
`run` puts it to work, `report` judges the outcome, and `screen` shows both.
`serve` keeps a fleet running instead, with `served_tasks` under a `load` that rises and falls.
"""
