"""RQ's command that queues a job."""

import json
import subprocess
from typing import Any

from bench.apps.tasks import FEATURE, WORK


def submit(number: int, value: Any) -> None:
    delay = ["--schedule-in", "1s"] if FEATURE == "delays" else []
    arguments = ["bench.apps.tasks.quick", f":{number}", f":{json.dumps(value)}"]
    subprocess.run(["rq", "enqueue", "--quiet", "--url", WORK.url, *delay, *arguments], check=True)
