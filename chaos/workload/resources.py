"""Jobs with weights and costs, and batches of those."""

import time
import zlib

from chaos.records import Ending, Kind, digest
from chaos.setting import PROFILES, QUOTA_SECONDS
from chaos.workload.attempts import Attempt, beats
from chaos.workload.common import PERSISTENT, declare, dice_of, journals, setting, tenant_of
from fleet import Quota, current_job

# So many jobs in a row are of one kind.
_RUN = 150
_TOKENS = PROFILES["metered"].quotas["tokens"]


def _quotas(profile: str) -> dict[str, Quota]:
    return {name: Quota(amount, per=QUOTA_SECONDS) for name, amount in PROFILES[profile].quotas.items()}


weighted = declare("weighted", key_budget=PROFILES["weighted"].key_cap, executor="thread")
metered = declare("metered", quotas=_quotas("metered"))
batches = declare("batches", quotas=_quotas("batches"), executor="thread")


def _dice(number: int, use: str) -> int:
    return zlib.crc32(f"{use} {number}".encode())


def weight_of(number: int) -> int:
    """Runs of one weight take turns with runs of mixed weights, for which workers pad their slots."""
    return (3, 0, 2, 0)[number // _RUN % 4] or (1, 1, 1, 2, 2, 3, 5, 8)[_dice(number, "weight") % 8]


def small_weight_of(number: int) -> int:
    """Most batches weigh 1 or 2, and some 3."""
    dice = _dice(number, "weight") % 20
    return 3 if dice == 0 else 2 if dice < 3 else 1


def cost_of(number: int) -> dict[str, int]:
    """In one run the quota of requests is the tighter, and in the next that of tokens."""
    dice = _dice(number, "cost")
    return {"tokens": _TOKENS // 2 if dice % 200 == 0 else dice % (10, 120)[number // _RUN % 2]}


def spent_by(number: int) -> int | None:
    """Most jobs correct their estimate, down or up, and a few spend more than the whole quota."""
    estimate = cost_of(number)["tokens"]
    if number % 600 == 50:
        return 2 * _TOKENS
    return (None, estimate // 2, estimate * 3 // 4, estimate * 2)[_dice(number, "spent") % 4]


def weighted_key(number: int) -> int | None:
    """A job with no key takes other paths, and is not held back by a key's cap."""
    return tenant_of(number) % 2 + 1 if number // 450 % 2 else None


@weighted.task(weight=weight_of, key=weighted_key, **PERSISTENT)
def with_weight(number: int) -> int:
    """Most are short. Those that turn slow show whether a reserved job has taken a slot that is too small for it."""
    with Attempt("weighted", number, weighted_key(number) or 0, weight=weight_of(number)) as attempt:
        attempt.work(setting.unit * 1.5 if attempt.dice == 999 else 0.06 if attempt.dice >= 850 else 0)
        return attempt.conclude()


@metered.task(cost=cost_of, **PERSISTENT)
async def with_cost(number: int) -> int:
    """It names no cost in requests, and so costs one."""
    with Attempt("metered", number, costs=(cost_of(number)["tokens"], 1)) as attempt:
        if (tokens := spent_by(number)) is not None:
            attempt.spend(tokens)
        await attempt.work_async(setting.unit * 1.5 if attempt.dice == 999 else 0.1 if attempt.dice >= 970 else 0)
        return attempt.conclude()


# The tokens of the jobs whose batch has raised, and that may be called again.
_being_split: set[int] = set()


@batches.batch(
    max_size=PROFILES["batches"].max_batch, max_wait=0.05, weight=small_weight_of, cost=cost_of, **PERSISTENT
)
def in_batch(numbers: list[int]) -> list[tuple[int, int]]:
    """Gives each job its own number and token. Some raise at their first attempt, and that splits the batch."""
    journal, jobs = journals["batches"], current_job().jobs  # type: ignore[union-attr]
    opening = [journal.pack(Kind.BATCH, extra=len(jobs))]
    for number, job in zip(numbers, jobs, strict=True):
        kind, own = Kind.RESUME if job.token in _being_split else Kind.START, {"number": number, "token": job.token}
        opening.append(journal.pack(kind, detail=small_weight_of(number), extra=digest(job.id), **own))
        opening += journal.pack_costs(job.token, cost_of(number).values())
    journal.write(*opening)
    _being_split.difference_update(job.token for job in jobs)
    results, ending = [(job.token, number) for number, job in zip(numbers, jobs, strict=True)], Ending.INTERRUPTED
    try:
        for pause in beats(setting.unit * 1.5 if dice_of(numbers[0]) % 200 == 0 else 0.1):
            time.sleep(pause)
            journal.write(*(journal.pack(Kind.ALIVE, token=token) for token, _ in results))
        if any(dice_of(number) % 100 == 1 and jobs[0].attempt == 1 for number in numbers):
            _being_split.update(token for token, _ in results if len(results) > 1)
            raise ValueError("the first attempt fails")
        ending = Ending.RETURNED
        return results
    finally:
        journal.write(*(journal.pack(Kind.END, detail=ending, number=number, token=token) for token, number in results))
