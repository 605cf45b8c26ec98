"""Fleet's commands. The worker runs fleet_app.py."""

import json
import subprocess
from typing import Any

from bench.apps.fleet_app import OPTIONS, profile
from bench.apps.tasks import FEATURE, WORK


def _fleet(command: str, *words: str) -> str:
    return subprocess.check_output(["fleet", *command.split(), "--url", WORK.url, *words], text=True)


def connect() -> None:
    """The commands cannot declare a profile, and its first use from code does."""
    profile.acquire().release()


def submit(number: int, value: Any, *flags: str) -> str:
    options = OPTIONS[FEATURE](number) if FEATURE in OPTIONS else {"key": number} if FEATURE == "keys" else {}
    words = (f"--{name}={option}{'s' if name == 'delay' else ''}" for name, option in options.items())
    return _fleet("submit", *flags, *words, profile.name, "job", str(number), json.dumps(value)).strip()


def call(number: int, value: Any) -> Any:
    return json.loads(submit(number, value, "--wait"))


def result(job_id: str) -> Any:
    """The command does not wait. It is run again only while the worker is still starting."""
    while "result" not in (job := json.loads(_fleet("jobs show", "--json", job_id))):
        pass
    return job["result"]


def slot(number: int, value: Any) -> None:
    _fleet("run", profile.name, "true")
