"""Turns results into Markdown for docs/performance.md."""

import math
from collections.abc import Sequence

from bench.contenders import CONTENDERS
from bench.race import Result

TARGET = 3

# A contender's best round over its worst, past which the machine was probably busy with something else.
_NOISY = 1.5

_OTHER_MEASURES = {"submit": "Submits/s", "submit_many": "`submit_many` jobs/s"}


def table(results: Sequence[Result]) -> str:
    peer = _fastest_peer(results)
    header = ["Contender", "Worker settings", "Jobs/s", "Range", "To fastest peer", *_OTHER_MEASURES.values()]
    rule = ["---", "---", *["---:"] * (len(header) - 2)]
    rows = [header, rule, *(_row(result, peer) for result in results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def verdict(results: Sequence[Result]) -> str:
    peer = _fastest_peer(results)
    ratios = {each.contender.name: _ratio(each, peer) for each in results if peer and not each.contender.is_peer}
    if peer is None or not ratios:
        return "The target is not judged: that takes Fleet and a peer."
    lines = [f"Target: {TARGET} times the jobs/s of the fastest peer, which was {peer.contender.name}.", ""]
    for word, met in (("Met", True), ("Not met", False)):
        if names := [f"{name} ({ratio:.2f})" for name, ratio in ratios.items() if (ratio >= TARGET) == met]:
            lines.append(f"- {word}: {', '.join(names)}")
    raced = [result.contender for result in results]
    if absent := [each.name for each in CONTENDERS if each.is_peer and each not in raced]:
        lines.append(f"- Peers left out, which may be faster: {', '.join(absent)}")
    if noisy := [each.contender.name for each in results if _is_noisy(each.samples["drain"])]:
        lines.append(f"- Too noisy to trust, so repeat on a quiet machine: {', '.join(noisy)}")
    return "\n".join(lines)


def _is_noisy(samples: Sequence[float]) -> bool:
    return max(samples) > _NOISY * min(samples)


def _fastest_peer(results: Sequence[Result]) -> Result | None:
    peers = [result for result in results if result.contender.is_peer]
    return max(peers, key=lambda result: result.median("drain"), default=None)


def _ratio(result: Result, peer: Result) -> float:
    """Rounded down, so that a miss never prints as the target."""
    return math.floor(result.median("drain") / peer.median("drain") * 100) / 100


def _row(result: Result, peer: Result | None) -> list[str]:
    drains = result.samples["drain"]
    return [
        result.contender.name,
        f"`{result.contender.settings}`" if result.contender.settings else "defaults",
        f"{result.median('drain'):,.0f}",
        f"{min(drains):,.0f} to {max(drains):,.0f}",
        f"{_ratio(result, peer):.2f}" if peer else "",
        *(f"{result.median(name):,.0f}" if name in result.samples else "" for name in _OTHER_MEASURES),
    ]
