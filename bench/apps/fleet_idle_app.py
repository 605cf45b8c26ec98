"""Fleet, with a profile for each job in the tally, all at default settings."""

from typing import Any

from bench.apps.tasks import WORK, quick, tally
from fleet import Fleet

app = Fleet(WORK.url)
tasks = [app.profile(f"idle-{number}", budget=4).task(quick) for number in range(tally.jobs)]


def submit(number: int, value: Any) -> None:
    tasks[number].submit(number, value)
