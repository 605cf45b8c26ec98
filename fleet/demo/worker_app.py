"""What the demo's workers load: `fleet-worker fleet.demo.worker_app:app`."""

import os
from pathlib import Path

from fleet.demo.tasks import Tasks
from fleet.demo.workspace import Workspace

_workspace = Workspace(Path(os.environ["FLEET_DEMO_WORKSPACE"]))
app = Tasks(_workspace, os.environ["FLEET_URL"], os.environ["FLEET_DEMO_WORKER"]).app
