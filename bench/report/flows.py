"""The medians of flows, `map` and streams."""

from bench.contenders import CONTENDERS
from bench.figures import Run
from bench.measures.flows import CHAIN_STEPS, FAN_IN_STEPS, LONG_CHAIN_STEPS, rate_name
from bench.measures.large_flow import LARGE, PHASES, SMALLER
from bench.report.markdown import table
from bench.report.tables import by_contender

LARGE_FLOWS = {"large-flow/one-profile": "one profile", "large-flow/two-profiles": "two profiles"}


def section(run: Run) -> str:
    mapping = {
        "map.rate": ("`map`, jobs/s", 0),
        "map.caller_peak_mb": ("Peak memory added to the caller, MB", 1),
        "map.redis_peak_mb": ("To Redis", 1),
    }
    streaming = {
        "stream.median_ms": ("A streamed item, from `yield` to reader, ms", 2),
        "stream.p99_ms": ("p99", 2),
        "stream.first_ms": ("`stream()` to first item, ms", 2),
        "stream.rate": ("Items/s with no pause", 0),
    }
    return "\n\n".join(
        filter(None, [_steps(run), _large(run), by_contender(run, mapping), by_contender(run, streaming)])
    )


def _steps(run: Run) -> str:
    flows = [(f"fan-in/{payload}", steps) for payload, steps in FAN_IN_STEPS.items()]
    flows += [(f"chain/{payload}", steps) for payload, lengths in CHAIN_STEPS.items() for steps in lengths]
    flows.append(("chain/long", LONG_CHAIN_STEPS))
    rows = []
    for measure, steps in flows:
        for across in (False, True):
            if rates := run.medians(f"{measure}.{rate_name(steps, across=across)}"):
                cells = [f"{1e6 / rates[each.name]:,.0f}" if each.name in rates else "" for each in CONTENDERS]
                rows.append([measure, f"{steps:,}", "two" if across else "one", *cells])
    return table(["Time for a step, µs", "Steps", "Profiles", *(each.name for each in CONTENDERS)], rows, 3)


def _large(run: Run) -> str:
    columns = {"smaller_step_us": (f"A step of {SMALLER:,}, µs", 0), "step_us": (f"Of {LARGE:,}", 0)}
    for phase in PHASES:
        columns[f"{phase}_script_ms"] = (f"Slowest script, ms: {phase}" if phase == PHASES[0] else phase, 1)
    rows = [
        [case, name, *(f"{run.medians(f'{measure}.{key}')[name]:,.{places}f}" for key, (_, places) in columns.items())]
        for measure, case in LARGE_FLOWS.items()
        for name in run.medians(f"{measure}.step_us")
    ]
    return table(["A fan-in in", "Contender", *(heading for heading, _ in columns.values())], rows, 2)
