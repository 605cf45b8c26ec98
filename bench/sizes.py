"""The measures that have a size, for `--size`. `Work.size` says what it multiplies.

Left out, since ten times as much is over one of Fleet's limits: the 10 MB payloads, and a schedule's arguments.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bench.catalog import MEASURES, Measure
from bench.measures.flows import CHAIN_STEPS, FAN_IN_STEPS, rate_name

# Beyond this, payloads outgrow a command's argument, and then a batch and `max_payload`.
LARGEST = 10


@dataclass(frozen=True)
class Sized:
    name: str
    # By figure, the words for it. Each is a rate of jobs, steps or items.
    steps: Mapping[str, str]
    # Those that come nearest to Fleet at the usual size. They run only at the larger one.
    peers: str = ""
    # What the size multiplies, if not the payload.
    counted: str = ""
    interfaces: str = "fleet fleet-async"

    def at(self, size: int) -> Measure:
        [usual] = (each for each in MEASURES if each.name == self.name)
        return replace(usual, size=size, headline="", others=f"{self.interfaces} {self.peers if size > 1 else ''}")


def _flow(lengths: tuple[int, ...]) -> dict[str, str]:
    return {
        rate_name(steps, across=across): f"{steps:,} steps{', two profiles' if across else ''}"
        for steps in lengths
        for across in (False, True)
    }


_SUBMIT, _BATCHES, _RUN = {"submit_rate": "submit"}, {"batch_rate": "in batches"}, {"rate": "run"}
_ALL = _SUBMIT | _BATCHES | _RUN
_WITH_COMMANDS = "fleet fleet-async fleet-cli"

SIZED = [
    Sized("drain/nested", _ALL, "huey dramatiq taskiq-list bullmq docket rq-cli", interfaces=_WITH_COMMANDS),
    *(Sized(f"drain/{payload}", _ALL, "huey dramatiq taskiq-list") for payload in ("dataclasses", "models")),
    Sized("drain/bytes", _ALL, "huey dramatiq docket"),
    Sized("drain/vector", _ALL, "huey dramatiq"),
    Sized("result/nested", _RUN, "huey dramatiq", interfaces=_WITH_COMMANDS),
    Sized("call/nested", _RUN, "huey celery taskiq-list bullmq", interfaces=_WITH_COMMANDS),
    Sized("call/bytes", _RUN, "huey celery"),
    Sized("dispatch/nested", _RUN),
    Sized("dispatch/bytes", _RUN),
    Sized("delays/nested", _ALL, "huey bullmq rq-cli", interfaces=_WITH_COMMANDS),
    Sized("unique/nested", _SUBMIT | _RUN, "bullmq", interfaces=_WITH_COMMANDS),
    Sized("retries/nested", _RUN, "huey dramatiq"),
    Sized("windows/nested", _ALL),
    Sized("checkpoints/nested", _RUN, "bullmq"),
    *(Sized(f"fan-in/{payload}", _flow((FAN_IN_STEPS[payload],)), "celery") for payload in ("nested", "bytes")),
    Sized("chain/nested", _flow(CHAIN_STEPS["nested"]), "celery"),
    Sized("drain/small", _BATCHES, "huey bullmq", "jobs in `submit_many`"),
    Sized("result/small", _RUN, "huey dramatiq", "results"),
    Sized("gather/small", _RUN, "taskiq-list", "gathered submits", "fleet-async"),
    Sized("keys/small", _ALL, counted="keys"),
    Sized("priorities/small", _ALL, "huey bullmq", "priorities"),
    Sized("windows/small", _ALL, counted="items"),
    Sized("resources/batch", _RUN, counted="jobs in a batch"),
    Sized("fan-in/small", _flow((FAN_IN_STEPS["small"],)), "celery", "steps"),
    Sized("chain/small", _flow(CHAIN_STEPS["small"]), "celery", "steps"),
    Sized("stream", _RUN, counted="items"),
    Sized("schedules/small", _SUBMIT, "bullmq", "schedules"),
    Sized("due-schedules", _RUN, counted="schedules", interfaces="fleet"),
]
