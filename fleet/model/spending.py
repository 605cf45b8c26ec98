"""Corrects what a job or a slot counts against the quotas. lua/admission/lib/quotas.lua gives the form."""

from collections.abc import Mapping, Sequence

from fleet.model import resources
from fleet.model.resources import Quota

# Starts a note from a running job that has corrections, where any other note has its progress.
SPENT = b"spent "

# A token is Redis's time in µs, or a little more. A correction must not name a later time than its start's.
_TOKEN_LEAD_MS = 5


def estimate_of(jobs: Sequence[bytes], name: str, quota: Quota, *, whole_slot: bool = True) -> float:
    """What was counted for the jobs of one slot, given their resources. The first counts 1 if it names no amount."""
    total, default = 0.0, min(1, quota.amount) if whole_slot else 0
    for each in jobs:
        total, default = total + resources.read_amount(each, name, default), 0
    return total


def correction(token: bytes, name: str, change: float) -> str:
    return f"{int(token) // 1000 - _TOKEN_LEAD_MS} {name} {change:.14g} " if change else ""


class Spending:
    """What one attempt has said that it spent."""

    def __init__(self, token: bytes, jobs: Sequence[bytes], quotas: Mapping[str, Quota]) -> None:
        self._token, self._jobs, self._quotas = token, jobs, quotas
        # For each quota that it has named, how much of its estimate it has not spent.
        self._left: dict[str, float] = {}

    def add(self, amounts: Mapping[str, float]) -> str:
        """Returns the corrections for what that takes beyond the estimate."""
        corrections = ""
        for name, amount in resources.check_cost_for("spent", amounts, self._quotas).items():
            if (left := self._left.get(name)) is None:
                left = estimate_of(self._jobs, name, self._quotas[name])
            self._left[name] = max(0, left - amount)
            if amount > left:
                corrections += correction(self._token, name, amount - left)
        return corrections

    def finish(self) -> str:
        """Returns the corrections that give back the rest. Until the attempt ends, it may yet spend that."""
        corrections = ""
        for name, left in self._left.items():
            corrections += correction(self._token, name, -left)
            self._left[name] = 0
        return corrections
