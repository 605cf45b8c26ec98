"""A job's resources: its weight against the budget, and its cost against the quotas.

They are stored as `+<weight>[+<quota>:<amount>,...]`. A part that is missing has not been worked out yet, and no text
at all stands for a weight of 1 and no cost.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, TypeVar

from fleet.errors import ConfigError, OverLimit
from fleet.util import checks
from fleet.util.checks import Duration

MAX_QUOTAS = 16
# The scripts store amounts with 14 digits.
MAX_AMOUNT = 1e13

_QUOTA_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")

T = TypeVar("T")
Cost = Mapping[str, float]
WeightSetting = int | Callable[..., int]
CostSetting = Cost | Callable[..., Cost]


@dataclass(frozen=True)
class Quota:
    """The jobs that start within any span of `per` may cost `amount` in all."""

    amount: float
    per: Duration

    def __post_init__(self) -> None:
        checks.number("a quota's amount", self.amount, 1e-6, MAX_AMOUNT)
        checks.seconds("a quota's per", self.per, 0.1)


def _by_quota(what: str, value: object, example: str) -> Mapping[str, Any]:
    if not isinstance(value, dict | Mapping):
        raise ConfigError(f"{what} must be a dict such as {{'tokens': {example}}}, not {repr(value)[:60]}")
    if len(value) > MAX_QUOTAS:
        raise ConfigError(f"{what} may name {MAX_QUOTAS} quotas at most, not {len(value):,}")
    for name in value:
        if not isinstance(name, str) or not _QUOTA_NAME.fullmatch(name):
            raise ConfigError(f"{what}: a quota's name must be 1 to 64 ASCII letters, digits, '_' or '-', not {name!r}")
    return value


def check_quotas(what: str, value: object) -> dict[str, Quota]:
    quotas = dict(_by_quota(what, value, "Quota(90_000, per=60)"))
    for name, quota in quotas.items():
        if not isinstance(quota, Quota):
            raise ConfigError(f"{what}: {name} must be a fleet.Quota, as in Quota(90_000, per=60), not {quota!r}")
    return quotas


def check_weight(what: str, value: object) -> int:
    if type(value) is int and 0 < value <= checks.MAX_COUNT:
        return value
    # NumPy's integers are not ints.
    if not isinstance(value, int) and hasattr(value, "__index__"):
        value = value.__index__()
    return checks.count(what, value, 1)


def check_cost(what: str, value: object) -> dict[str, float]:
    cost = {}
    for name, amount in _by_quota(what, value, "500").items():
        if not isinstance(amount, int | float | Real | Decimal) or isinstance(amount, bool):
            raise ConfigError(f"{what}: {name} must be a number, not {repr(amount)[:60]}")
        # To compare a Decimal that is not a number raises an error.
        if (isinstance(amount, Decimal) and amount.is_nan()) or amount < 0 or not amount <= MAX_AMOUNT:
            raise ConfigError(f"{what}: {name} must be from 0 to {MAX_AMOUNT:g}, not {repr(amount)[:60]}")
        cost[name] = abs(float(amount))
    return cost


def check_names(what: str, cost: Cost, quotas: Mapping[str, Quota]) -> None:
    """A mistyped name would leave the real quota uncounted."""
    for name in cost:
        if name not in quotas:
            hint = checks.suggestion(name, quotas) or "; declare it with quotas= on the profile"
            raise ConfigError(f"{what} names {name!r}, which is not one of the profile's quotas{hint}")


def check_cost_for(what: str, value: object, quotas: Mapping[str, Quota] | None) -> Cost:
    """It checks the names too, if the quotas are known. The commonest costs need no closer look."""
    if type(value) is dict and quotas:
        for name, amount in value.items():
            if type(amount) not in (int, float) or name not in quotas or not 0 < amount <= MAX_AMOUNT:
                break
        else:
            return value
    cost = check_cost(what, value)
    if quotas is not None:
        check_names(what, cost, quotas)
    return cost


def write_cost(cost: Cost) -> str:
    text = ""
    for name, amount in cost.items():
        text += f",{name}:{amount}" if type(amount) is int else f",{name}:{amount:.14g}"
    return text[1:]


def read_cost(text: str) -> dict[str, float]:
    return {name: float(amount) for pair in text.split(",") if pair for name, _, amount in [pair.partition(":")]}


def write(weight: int | None, cost: Cost | None) -> str:
    if cost is not None:
        return f"+{weight or ''}+{write_cost(cost)}"
    return f"+{weight}" if weight else ""


def read(text: str) -> tuple[int | None, dict[str, float] | None]:
    _, weight, *cost = (text or "+").split("+")
    return int(weight) if weight else None, read_cost(cost[0]) if cost else None


def read_amount(text: bytes, name: str, default: float) -> float:
    """What a job with these resources costs against one quota."""
    _, found, rest = text.replace(b"+", b",", 2).partition(b",%b:" % name.encode())
    return float(rest.partition(b",")[0]) if found else default


def has_cost(text: bytes) -> bool:
    return text.count(b"+") > 1


def _call(what: str, function: Callable[..., T], args: Sequence[object], kwargs: Mapping[str, object]) -> T:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise ConfigError(f"{what} must take the task's own parameters, and repeat their defaults: {error}") from None


class Estimator:
    """Works out the resources of one task's jobs. `quotas` is None if this process does not know the profile's."""

    def __init__(
        self, task: str, weight: WeightSetting | None, cost: CostSetting | None, quotas: Mapping[str, Quota] | None
    ) -> None:
        self._weight, self._cost, self._quotas = weight, cost, quotas
        self._of_weight, self._of_cost = f"the weight of task {task!r}", f"the cost of task {task!r}"
        self.needs_arguments = callable(weight) or callable(cost)
        # What is known without the arguments.
        fixed_cost = None if cost is None or callable(cost) else check_cost_for(self._of_cost, cost, quotas)
        self.fixed = write(None if callable(weight) else weight, fixed_cost)

    def estimate(self, args: Sequence[object], kwargs: Mapping[str, object], known: str = "") -> str:
        """`known` has the parts that have been worked out already."""
        weight, cost = read(known) if known else (None, None)
        if weight is None and (given := self._weight):
            weight = (
                check_weight(self._of_weight, _call(self._of_weight, given, args, kwargs)) if callable(given) else given
            )
        if cost is None and callable(self._cost):
            result = _call(self._of_cost, self._cost, args, kwargs)
            return write(weight, check_cost_for(self._of_cost, result, self._quotas))
        return write(weight, self._cost if cost is None and not callable(self._cost) else cost)

    def is_complete(self, known: bytes) -> bool:
        return (self._weight is None or known[1:2].isdigit()) and (self._cost is None or has_cost(known))

    def check_amounts(self, resources: str) -> None:
        for name, amount in (read(resources)[1] or {}).items():
            if self._quotas and name in self._quotas and amount > self._quotas[name].amount:
                raise over_limit(f"quota:{name}", amount, self._quotas[name].amount)


def over_limit(limit: str, needed: float, most: float, profile: str = "") -> OverLimit:
    """`limit` is as in lua/admission/lib/resources.lua."""
    kind, _, name = limit.partition(":")
    where = f"profile {profile!r}" if profile else "its profile"
    what = {
        "budget": f"a weight of {needed:,.14g} is more than the whole budget of {where}",
        "key": f"a weight of {needed:,.14g} is more than the whole budget of its key in {where}",
        "quota": f"a cost of {needed:,.14g} is more than the whole quota {name!r} of {where}",
    }
    return OverLimit(f"{what[kind]}, which is {most:,.14g}, so it could never start")
