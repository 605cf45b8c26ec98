"""The figures of weights, quotas and batches, and of the services that use them."""

from bench.figures import Run
from bench.measures import embeddings, llm
from bench.measures.resources import CASES
from bench.report.markdown import paragraph, rounded, table

OVERLOADS = {"overload/equal": "equal jobs", "overload/mixed": "mixed lengths"}

_LIMITERS = {"window": "sliding window", "bucket": "token bucket"}

# By rate and contender, the heading. The thread executor's producer is the same as the default one's.
_COST_COLUMNS = {
    ("rate", "fleet"): "Jobs/s: process",
    ("rate", "fleet-thread"): "thread",
    ("rate", "fleet-async"): "async",
    ("submit_rate", "fleet"): "Submits/s",
    ("submit_rate", "fleet-async"): "`.aio`",
    ("batch_rate", "fleet"): "In `submit_many`, jobs/s",
    ("batch_rate", "fleet-async"): "`.aio`",
}


def costs(run: Run) -> str:
    def cell(measure: str, rate: str, name: str) -> str:
        figures, percents = (run.medians(f"resources/{measure}.{each}") for each in (rate, f"{rate}_percent"))
        return f"{figures[name]:,.0f} ({rounded(percents[name], 0, up=False):.0f}%)" if name in figures else ""

    rows = [[case.words, *(cell(measure, *column) for column in _COST_COLUMNS)] for measure, case in CASES.items()]
    shown = table(["Small jobs with", *_COST_COLUMNS.values()], [row for row in rows if any(row[1:])], 1)
    return shown and f"The brackets give the share of the rate of plain jobs.\n\n{shown}"


def model_server(run: Run) -> str:
    columns = {"jobs": "Jobs", "succeeded": "Succeeded", "stopped": "Expired mid-run", "loads": "Model loads"}
    rows = [
        [case, f"{_of(run, measure, 'percent'):.1f}", *(f"{_of(run, measure, name):,.0f}" for name in columns)]
        for measure, case in OVERLOADS.items()
        if _of(run, measure, "jobs")
    ]
    return "\n\n".join(filter(None, [_embeddings(run), table(["Overload", "Useful, %", *columns.values()], rows, 1)]))


def embedding_rate(run: Run, kind: str, layout: str, figure: str) -> float:
    return _of(run, f"embeddings/{kind}-{layout}", figure)


def _embeddings(run: Run) -> str:
    rows = [
        [
            kind,
            f"{slots} x {threads}",
            words,
            *(f"{embedding_rate(run, kind, layout, f'{way}_{name}'):,.0f}" for name in embeddings.INTERFACES),
            f"{embedding_rate(run, kind, layout, f'{way}_lone_ms'):.1f}",
        ]
        for kind in embeddings.TEXTS
        for layout, (slots, threads) in embeddings.LAYOUTS.items()
        for way, words in (("alone", "no"), ("batch", "yes"))
        if embedding_rate(run, kind, layout, f"{way}_http")
    ]
    header = ["Texts", "Children x threads", "`batch`", *embeddings.INTERFACES.values(), "A lone request, ms"]
    shown = table(header, rows, 3)
    return shown and f"{paragraph('The rates are vectors a second from all-MiniLM-L6-v2, on the CPU.')}\n\n{shown}"


def api(run: Run) -> str:
    rows = [
        [
            case.tighter,
            _LIMITERS[case.limiter],
            "up to 30% off, either way" if case.guesses else "too high",
            f"{rounded(_of(run, 'llm', f'{name}_percent'), 1, up=False):.1f}",
            *(f"{_of(run, 'llm', f'{name}_{count}'):,.0f}" for count in ("served", "refused")),
        ]
        for name, case in llm.CASES.items()
        if _of(run, "llm", f"{name}_served")
    ]
    return table(["Tighter limit", "The API keeps a", "Estimates", "Used, %", "Served", "429s"], rows, 3)


def _of(run: Run, measure: str, figure: str) -> float:
    return run.medians(f"{measure}.{figure}").get("fleet", 0)
