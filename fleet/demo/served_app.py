"""What the demo's autoscaler loads: `fleet autoscale fleet.demo.served_app:app`."""

import os
from pathlib import Path

from fleet.demo.served_tasks import ServedTasks
from fleet.demo.workspace import Workspace

app = ServedTasks(Workspace(Path(os.environ["FLEET_DEMO_WORKSPACE"])), os.environ["FLEET_URL"]).app
