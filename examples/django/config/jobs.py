"""The Fleet app and its profiles. Workers start here: `fleet-worker config.jobs:app`."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fleet import Fleet
from fleet.contrib.django import setup

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

# A real shop would choose one executor. This lets you try each: process, thread, async or pool.
chosen = os.environ.get("SHOP_EXECUTOR", "process")
executor: Any = ThreadPoolExecutor(4) if chosen == "pool" else chosen

app = Fleet()
# A running job has one database connection, so the budget also bounds those.
back_office = app.profile("back_office", budget=4, executor=executor)

setup(app)
