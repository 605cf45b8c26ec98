"""Short chaos runs, runs on broken code that must fail, and the checker on made-up records."""

import contextlib
import fcntl
import itertools
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from types import SimpleNamespace

import hiredis
import psutil
import pytest

from chaos import flow_plan, mixes, sabotage
from chaos.checker import leftovers
from chaos.checker.checkpoints import check_checkpoints
from chaos.checker.findings import Findings, Violation
from chaos.checker.flows import Flows
from chaos.checker.freezes import Freeze
from chaos.checker.leftovers import check_keys, check_step_outcomes
from chaos.checker.logs import check_logged, logged_jobs
from chaos.checker.profile import check_profile
from chaos.checker.promptness import check_abandoned_slots, check_reservations
from chaos.checker.quotas import check_quotas
from chaos.checker.streams import check_streams
from chaos.checker.tears import Tear
from chaos.errors import ChaosError
from chaos.faults import schedule
from chaos.faults.torn_log import half_script, tear_of
from chaos.flow_plan import CLOSING, JOIN, OPENING, WHOLE, Place
from chaos.network.choice import choose_network
from chaos.records import Ending, Kind, Outcome, Record, digest
from chaos.rounds import Result
from chaos.setting import OPTIONS_WITH_DEFAULTS, PROFILES, Limits, Setting
from chaos.soak import Trend, trend_to_report
from chaos.topologies import Standalone, slot_of
from fleet import Fleet
from fleet.transport import scripts
from tests.support.servers import until

pytestmark = [
    pytest.mark.extra,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(sys.platform != "linux", reason="scripts/chaos needs Linux"),
]

SHORT_RUNS = {
    "standalone": "crash-redis flush-scripts freeze-worker kill-reaper kill-child kill-caller rolling-deploy"
    " torn-log full-redis slow-link",
    "sentinel": "isolate-primary switch-primary crash-replica drop-replies partition freeze-child kill-worker"
    " full-redis slow-link freeze-caller",
    "cluster": "crash-primary freeze-primary cut-replica reshard"
    " silence-connections wrong-clock kill-supervisor freeze-supervisor full-redis",
}
# With all profiles at once, a machine that also runs other tests is too busy for a worker to reserve any job.
IN_EVERY_RUN = "threads processes large weighted"
OTHER_PROFILES = {
    "standalone": "tenants short windows checkpoints",
    "sentinel": "short metered callers defaults",
    "cluster": "coroutines flows batches streams",
}


@pytest.fixture
def chaos(tmp_path, tmp_path_factory):
    """Starts a run under a light load, while no other test has one going."""
    with contextlib.ExitStack() as stack:
        fcntl.flock(
            stack.enter_context((tmp_path_factory.getbasetemp().parent / "chaos.lock").open("w")), fcntl.LOCK_EX
        )

        def start(options):
            command = [sys.executable, "-m", "chaos", "--rate", "400", "--read-every", "1", *options.split()]
            process = subprocess.Popen(
                command,
                cwd=sabotage.ROOT,
                env=os.environ | {"TMPDIR": str(tmp_path)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


def finish(process):
    output = process.communicate()[0]
    return process.returncode, output


@pytest.mark.parametrize("topology", SHORT_RUNS)
def test_a_short_run_breaks_no_promise(chaos, topology):
    # The others use namespaces where they can.
    network = "--network proxies" if topology == "standalone" else ""
    work = f"--profiles {IN_EVERY_RUN} {OTHER_PROFILES[topology]}"
    status, output = finish(chaos(f"--seed 1 --topology {topology} {network} {work} --only {SHORT_RUNS[topology]}"))
    assert status == 0, output
    assert set(re.findall(r"([a-z-]+)=\d+", output.partition("Faults:")[2])) == set(SHORT_RUNS[topology].split())
    assert re.search(r"processes .* 3 of 3", output), "the budget was never full"
    assert re.search(r"weighted .* 12 of 12", output), "the budget of weights was never full"
    assert re.search(r"memory: [1-9][\d,]* submits refused, [1-9][\d,]* values dropped", output), output


def test_an_upgrade_among_faults_breaks_no_promise(chaos):
    options = "--upgrade --profiles tenants windows --only kill-worker crash-redis result-flood"
    status, output = finish(chaos(f"--seed 1 --topology standalone {options}"))
    assert status == 0 and "upgrade=1" in output, output


def test_a_seed_chooses_every_feature_and_default_and_also_leaves_each_out():
    rounds = [mixes.vary(Setting("", 2, 1000), Random(f"1 {number}")) for number in range(40)]
    choices = [
        {*each.profiles, *each.defaults, *["hooks"] * each.hooks, *["upgrade"] * each.upgrades} for each in rounds
    ]
    assert set.union(*choices) == {*PROFILES, *OPTIONS_WITH_DEFAULTS, "hooks", "upgrade"}
    assert set.intersection(*choices) == set()
    assert any(set(each.defaults) == set(OPTIONS_WITH_DEFAULTS) and not each.worker_options for each in rounds)


def test_the_short_runs_have_every_fault_and_profile_between_them():
    assert set(" ".join([IN_EVERY_RUN, *OTHER_PROFILES.values()]).split()) == set(PROFILES)
    assert set(" ".join(SHORT_RUNS.values()).split()) | {"result-flood"} == set(schedule.NAMES)


@pytest.mark.parametrize(
    ("rules", "fault", "profiles", "violations"),
    [
        ("budget blobs", "kill-caller", "tenants large", {Violation.BUDGET, Violation.KEY_LEFT}),
        ("fencing", "freeze-supervisor", "tenants processes", {Violation.STALE}),
        ("recovery", "kill-worker", "tenants processes", {Violation.LOST}),
        ("results", "full-redis", "large", {Violation.LOST_VALUE}),
        (
            "weights quota batch",
            "freeze-child",
            "weighted batches",
            {Violation.BUDGET, Violation.QUOTA, Violation.BATCH},
        ),
    ],
)
def test_the_checker_catches_a_broken_rule(chaos, rules, fault, profiles, violations):
    # A fault may find its worker between jobs, and then the broken rule is never asked.
    for faults in (1, 3, 9):
        options = f"--break {rules} --profiles {profiles} --only {fault} --faults {faults}"
        status, output = finish(chaos(f"--seed 1 --patience 2 {options}"))
        if not (missed := [each for each in violations if f"VIOLATION {each}:" not in output]):
            break
    assert not missed, output
    assert status == 1


def test_ctrl_c_leaves_nothing_behind(chaos, tmp_path):
    process = chaos("--topology standalone --profiles processes --only freeze-worker --faults 1000")
    until(lambda: any("hits" in log.read_text() for log in tmp_path.glob("*/*/faults.log")), 120, "the first fault")
    started = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    assert len(started) > 10
    assert [each for each in started if each.is_running()] == []
    assert list(tmp_path.iterdir()) == []
    assert list(Path("/run/netns").glob(f"fleet-chaos-{process.pid}-*")) == []


@pytest.mark.parametrize("rule", sabotage.PATCHES)
def test_every_patch_still_applies(tmp_path, rule):
    file = sabotage.PATCHES[rule].file
    assert (sabotage.broken_copy([rule], tmp_path) / file).read_text() != (sabotage.ROOT / file).read_text()


def test_a_patch_that_no_longer_applies_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setitem(
        sabotage.PATCHES, "budget", sabotage.Patch("lua/admission/lib/admission.lua", "no such text", "")
    )
    with pytest.raises(ChaosError, match="no longer has"):
        sabotage.broken_copy(["budget"], tmp_path)


def test_the_seed_fixes_the_faults():
    def first(seed):
        orders = (
            itertools.islice(track.order(), 30) for track in schedule.tracks("cluster", schedule.NAMES, seed, True)
        )
        return [(fault, chance.random()) for order in orders for fault, chance in order]

    assert first(1) == first(1) != first(2)


@pytest.mark.parametrize("wanted", ["proxies", None])
def test_a_slow_link_is_slow_both_ways(tmp_path, wanted):
    def measure():
        with (
            contextlib.closing(choose_network(wanted)()) as network,
            Standalone(tmp_path, site=network.place) as redis,
        ):
            host, node = network.place("host"), redis.nodes[0]
            source = host.address if network.shares_loopback else ""
            command = [*host.prefix, sys.executable, "-c", THERE_AND_BACK, source, node.host, str(node.port)]
            with network.slowed(host.address, 500_000):
                return subprocess.check_output(command, cwd=sabotage.ROOT, text=True)

    # Namespaces move the thread that makes them.
    with ThreadPoolExecutor(1) as pool:
        there, back = map(float, pool.submit(measure).result().split())
    assert there > 0.5
    assert back > 0.5


THERE_AND_BACK = """
import sys, time, redis
from chaos.source import connect_from
connect_from(sys.argv[1])
client = redis.Redis(sys.argv[2], int(sys.argv[3]), socket_timeout=60)
for send in (lambda: client.set("key", bytes(300_000)), lambda: client.get("key")):
    start = time.monotonic()
    send()
    print(time.monotonic() - start)
"""


def test_a_tear_names_only_the_jobs_that_its_whole_commands_wrote():
    script = [
        ("MULTI",),
        ("HSET", "fleet:{p}:outcomes", "a", "succeeded"),
        ("HSET", "fleet:{p}:lease_records", "b", "holder"),
        ("HSET", "fleet:{p}:jobs", "c", "record"),
        ("HSET", "fleet:{p}:jobs", "d", "record"),
        ("EXEC",),
    ]
    *first, last, closing = map(hiredis.pack_command, script)
    earlier = first[0] + last + closing
    assert tear_of(half_script(earlier + b"".join(first) + last[:-1])) == Tear("p", {digest("p:c")}, {digest("p:a")})
    assert half_script(earlier + b"".join(first)) == half_script(earlier) == half_script(earlier + b"*1") == []


# The checker


def start(token, number=0, **fields):
    return Record(Kind.START, token=token, number=number, **{"extra": 1000 + number, **fields})


def end(token, number=0, ending=Ending.RETURNED, **fields):
    return Record(Kind.END, ending, token=token, number=number, **fields)


def alive(token, **fields):
    return Record(Kind.ALIVE, token=token, **fields)


def accepted(number=0, read=True):
    return Record(Kind.ACCEPTED, read, number=number, extra=1000 + number)


def outcome(token, state=Outcome.SUCCEEDED):
    return Record(Kind.OUTCOME, state, token=token)


def window(token, ref, items, overlap=0, ending=Ending.RETURNED):
    listed = [Record(Kind.ITEM, n < overlap, 1, number=item, extra=len(items)) for n, item in enumerate(items)]
    return [start(token, key=1, extra=ref), *listed, end(token, key=1, ending=ending)]


@pytest.fixture
def check(tmp_path):
    """The kinds of violation in these records. Leases last 10 s."""

    def run(records, limits=Limits(2, key_cap=1), freezes=(), tears=(), **totals):  # noqa: B008 - a tuple
        path, findings = tmp_path / "made-up.records", Findings()
        path.write_bytes(b"".join(record.packed() for record in records))
        counts = {"submitted": sum(totals.values()), "succeeded": 0, "failed": 0, "expired": 0, "cancelled": 0}
        check_profile(path, limits, counts | totals, freezes, tears, 10, findings)
        return set(findings.counts)

    return run


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([start(1), start(2, 1), end(1), start(3, 2)], set()),
        ([start(1), start(2, 1), start(3, 2), end(1), end(2, 1)], {Violation.BUDGET}),
        ([Record(Kind.HOLD, token=1), start(2, 1), start(3, 2), alive(1), end(2, 1)], {Violation.BUDGET}),
        # Killed work counts up to its last record, and so does a program that outlives its job.
        ([start(1), alive(1), start(2, 1), start(3, 2), end(2, 1)], set()),
        ([start(1), end(1), start(2, 1), start(3, 2), alive(1), end(2, 1)], {Violation.BUDGET}),
        ([start(1, key=1), start(2, 1, key=2), end(1)], set()),
        ([start(1, key=1), start(2, 1, key=1), end(1)], {Violation.KEY_CAP}),
        # Weights.
        ([start(1, detail=2), end(1), start(2, 1, detail=2)], set()),
        ([start(1, detail=2), start(2, 1), end(1)], {Violation.BUDGET}),
        ([Record(Kind.HOLD, 2, token=1), start(2, 1), alive(1)], {Violation.BUDGET}),
        ([start(1, detail=2, key=1)], {Violation.KEY_CAP}),
    ],
)
def test_what_counts_as_running_at_once(check, records, expected):
    assert check(records) & {Violation.BUDGET, Violation.KEY_CAP} == expected


@pytest.mark.parametrize(
    ("freeze", "started", "overlap", "excused"),
    [
        (Freeze(7, 100, 115), 99, 111, True),
        (Freeze(7, 100, 115), 99, 116, True),
        (Freeze(8, 100, 115), 99, 111, False),  # another worker
        (Freeze(7, 100, 109), 99, 108, False),  # for less than a lease
        (Freeze(7, 100, 115), 99, 101, False),  # before the lease can have run out
        (Freeze(7, 100, 115), 99, 126, False),  # long after the thaw
        (Freeze(7, 100, 115), 116, 117, False),  # leased after the thaw
    ],
)
def test_a_freeze_excuses_little(check, freeze, started, overlap, excused):
    records = [start(1, worker=7, time=started), start(2, 1, time=overlap), end(1, time=overlap)]
    assert (Violation.BUDGET not in check(records, Limits(1), [freeze])) == excused


def batch(*weights):
    starts = [start(10 + place, 10 + place, detail=weight) for place, weight in enumerate(weights)]
    return [Record(Kind.BATCH, extra=len(weights)), *starts]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([*batch(1, 2, 1), start(1), alive(10), alive(11), alive(12)], set()),
        ([*batch(1, 3, 1), start(1), alive(10), alive(11), alive(12)], {Violation.BUDGET}),
        ([*batch(1, 1, 1, 1)], {Violation.BATCH}),
        # It is split, and one of its jobs is called again.
        ([*batch(3, 3), end(10, 10), end(11, 11), *batch(3)[:1], Record(Kind.RESUME, 3, token=10)], set()),
        ([*batch(3)[:1], Record(Kind.RESUME, 3, token=10), start(1), alive(10)], {Violation.BUDGET}),
    ],
)
def test_a_batch_weighs_as_much_as_its_heaviest_job(check, records, expected):
    assert check(records, Limits(3, max_batch=3)) - {Violation.LOST, Violation.COUNT} == expected


def charged(leased, estimate, spent=None, began=None, settled=None):
    """One attempt's records. A span is 1 s, and the margin 25 ms."""
    token = round(leased * 1e6)
    yield Record(Kind.COST, extra=estimate, token=token, time=began or leased)
    if spent is not None:
        yield Record(Kind.SPENT, extra=spent, token=token)
    if settled:
        yield Record(Kind.OUTCOME, Outcome.SUCCEEDED, token=token, time=settled)


@pytest.mark.parametrize(
    ("attempts", "expected", "late"),
    [
        ([(1, 60), (1.5, 40), (2.01, 60)], set(), 0),
        ([(1, 60), (1.9, 41)], {Violation.QUOTA}, 0),
        ([(1, 10), (1.9, 90), (2.1, 90)], {Violation.QUOTA}, 0),  # a span may begin anywhere
        ([(1, 60, 20), (1.5, 80)], set(), 0),
        ([(1, 60, 21), (1.5, 80)], {Violation.QUOTA}, 0),
        # Late work counts from the end of the margin, so Redis must allow for that much.
        ([(1, 60, None, 1.5), (2.03, 60)], set(), 1),
        ([(1, 60, None, 1.5), (2.01, 60)], {Violation.QUOTA}, 0),
        # What was overspent counts once Redis is known to have heard of it.
        ([(1, 10, 250), (1.5, 90)], set(), 0),
        ([(1, 10, 250, 1, 1.6), (1.5, 90)], set(), 0),
        ([(1, 10, 250, 1, 1.1), (1.5, 1)], {Violation.DEBT}, 0),
        ([(1, 10, 250, 1, 1.1), (2.5, 1)], {Violation.DEBT}, 0),
        ([(1, 10, 250, 1, 1.1), (3.5, 51)], {Violation.DEBT}, 0),
        ([(1, 10, 250, 1, 1.1), (3.5, 50), (4.6, 100)], set(), 0),
    ],
)
def test_what_counts_against_a_quota(attempts, expected, late):
    records = [record for each in attempts for record in charged(*each)]
    [use] = check_quotas("p", Limits(1, quotas={"tokens": 100}), records, 0, findings := Findings())
    assert (set(findings.counts), use.late) == (expected, late)


@pytest.mark.parametrize(("worker", "answered", "expected"), [(0, 1.2, 1), (0, 1.6, 0), (7, 1.6, 1)])
def test_a_debt_does_not_count_while_its_correction_may_be_under_way(worker, answered, expected):
    request = Record(Kind.CORRECTING, worker=worker, extra=5)
    answer = request._replace(kind=Kind.CORRECTED, time=answered)
    records = [request, *charged(1, 10, 250, settled=1.1), answer, *charged(1.5, 1)]
    check_quotas("p", Limits(1, quotas={"tokens": 100}), records, 0, findings := Findings())
    assert findings.counts[Violation.DEBT] == expected


def test_only_attempts_that_started_as_reserved_jobs_count_as_such(tmp_path):
    def result_of(*records):
        (path := tmp_path / "short.records").write_bytes(b"".join(record.packed() for record in records))
        totals = {"submitted": 1, "succeeded": 1, "failed": 0, "expired": 0, "cancelled": 0}
        result = Result(SimpleNamespace(must_reserve=True))
        result.tallies["short"] = check_profile(path, PROFILES["short"], totals, (), (), 10, result.findings)
        assert not result.findings.counts
        return result

    given_back = result_of(Record(Kind.RESERVED, token=1), start(2), end(2))
    assert given_back.never_reserved
    lost_and_run_again = result_of(Record(Kind.RESERVED, token=1), start(1), end(1), start(2), end(2))
    assert (lost_and_run_again.tallies["short"].reserved, lost_and_run_again.never_reserved) == (1, False)


RAN = [accepted(), start(1), end(1)]


@pytest.mark.parametrize(
    ("records", "totals", "expected"),
    [
        ([*RAN, outcome(1)], {"succeeded": 1}, set()),
        ([*RAN, start(2), end(2), outcome(2)], {"succeeded": 1}, set()),
        ([start(1), end(1)], {"succeeded": 1}, set()),  # its submit raised, but it was a job
        ([accepted(read=False), start(1), end(1, ending=Ending.ABORTED)], {"failed": 1}, set()),
        ([*RAN, Record(Kind.CANCEL), outcome(0, Outcome.CANCELLED)], {"cancelled": 1}, set()),
        (RAN, {"submitted": 1}, {Violation.LOST}),
        ([*RAN, outcome(0, Outcome.NOT_FOUND)], {}, {Violation.LOST, Violation.COUNT}),
        ([accepted(read=False), start(1)], {"submitted": 1}, {Violation.LOST}),
        ([accepted(read=False), start(1), end(1)], {"submitted": 1}, {Violation.COUNT}),
        ([*RAN, outcome(1)], {"submitted": 1, "succeeded": 2}, {Violation.COUNT}),
        ([*RAN, start(2), outcome(1)], {"succeeded": 1}, {Violation.STALE}),
        ([*RAN, outcome(1), outcome(1)], {"succeeded": 1}, {Violation.OUTCOME}),
        ([accepted(), start(1), outcome(1)], {"succeeded": 1}, {Violation.OUTCOME}),
        ([*RAN, outcome(0, Outcome.CANCELLED)], {"cancelled": 1}, {Violation.OUTCOME}),
        ([accepted(), outcome(0, Outcome.EXPIRED)], {"expired": 1}, {Violation.OUTCOME}),
        ([*RAN, start(2, extra=5), end(2), outcome(2)], {"succeeded": 1}, {Violation.DOUBLE}),
        ([*RAN, start(1), end(1), outcome(1)], {"succeeded": 1}, {Violation.DOUBLE}),
        ([Record(Kind.DUE, extra=300), *RAN, outcome(1)], {"succeeded": 1}, {Violation.EARLY}),
        ([*RAN, outcome(0, Outcome.VALUE_GONE)], {"succeeded": 1}, {Violation.LOST_VALUE}),
        ([*RAN, Record(Kind.READ_ALL), outcome(0, Outcome.VALUE_GONE)], {"succeeded": 1}, set()),
        ([Record(Kind.MAY_EXPIRE), accepted(), outcome(0, Outcome.EXPIRED)], {"expired": 1}, set()),
        ([accepted(), start(1), start(2), outcome(0, Outcome.CRASHED)], {"failed": 1}, set()),
        ([accepted(), start(1), outcome(0, Outcome.CRASHED)], {"failed": 1}, {Violation.OUTCOME}),
        ([*RAN, Record(Kind.INHERITED), outcome(1)], {"succeeded": 1}, {Violation.INHERITED}),
        ([*RAN, Record(Kind.DAMAGED), outcome(1)], {"succeeded": 1}, {Violation.DAMAGED}),
    ],
)
def test_each_job_has_its_last_attempts_outcome(check, records, totals, expected):
    assert check(records, **totals) == expected


STORED, ENDED = Tear("made-up", {1000}, set()), Tear("made-up", set(), {1000})
UNREAD = [accepted(read=False), start(1), end(1)]


@pytest.mark.parametrize(
    ("tear", "records", "totals", "expected"),
    [
        (STORED, [*RAN, outcome(1)], {"submitted": 0, "succeeded": 1}, set()),
        (ENDED, [*RAN, outcome(1)], {"submitted": 1}, set()),
        (ENDED, [*RAN, start(2), outcome(1)], {"submitted": 1}, set()),
        (ENDED, [*UNREAD, start(2)], {"submitted": 1}, set()),
        # The other total, another profile, more jobs than it names, and a total that is too high.
        (STORED, [*RAN, outcome(1)], {"submitted": 1}, {Violation.COUNT}),
        (ENDED._replace(profile="other"), [*RAN, outcome(1)], {"submitted": 1}, {Violation.COUNT}),
        (ENDED, [*UNREAD, start(2, 1), end(2, 1, Ending.ABORTED)], {"submitted": 2}, {Violation.COUNT}),
        (ENDED, [*RAN, outcome(1)], {"submitted": 1, "succeeded": 2}, {Violation.COUNT}),
        # A job whose outcome it did not write, and jobs that never ended.
        (STORED, [*RAN, start(2), outcome(1)], {"succeeded": 1}, {Violation.STALE}),
        (ENDED._replace(ended={1001}), [*RAN, start(2), outcome(1)], {"succeeded": 1}, {Violation.STALE}),
        (ENDED, RAN, {"submitted": 1}, {Violation.LOST}),
        (ENDED, [accepted(read=False), start(1)], {"submitted": 1}, {Violation.LOST}),
    ],
)
def test_a_torn_file_excuses_little(check, tear, records, totals, expected):
    assert check(records, tears=[tear], **totals) == expected


FAILS = {"ending": Ending.INTERRUPTED}


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ([window(1, 1, [0, 1], **FAILS), window(2, 1, [0, 1]), window(3, 2, [1, 2, 3], 1)], set()),
        ([window(1, 1, [0, 1], **FAILS), window(2, 2, [2, 3])], {Violation.WINDOW_ORDER}),
        ([window(1, 1, [0, 1], **FAILS), window(2, 1, [0]), window(3, 2, [2, 3])], {Violation.WINDOW_ORDER}),
        ([window(1, 1, [0, 1]), window(2, 2, [1, 2, 3])], {Violation.WINDOW_ORDER}),
        ([window(1, 1, [0, 1]), window(2, 2, [3, 2])], {Violation.WINDOW_ORDER}),
        ([window(1, 1, [0, 1]), window(2, 2, [3])], {Violation.LOST_ITEM}),
        ([window(1, 1, [0, 1]), window(2, 2, [2])], {Violation.LOST_ITEM}),
        ([window(1, 1, [0, 1]), window(2, 2, [2, 3], **FAILS)], {Violation.LOST_ITEM}),
    ],
)
def test_windows_hold_each_item_once_and_in_order(check, windows, expected):
    records = [Record(Kind.ADDED, key=1, number=4), *itertools.chain(*windows)]
    assert check(records, Limits(2, key_cap=1, windows=True), succeeded=2) == expected


def test_a_damaged_item_is_a_violation(check):
    records = [*window(1, 1, [0]), Record(Kind.DAMAGED, key=1)]
    assert check(records, Limits(1, windows=True), succeeded=1) == {Violation.DAMAGED}


def violations(check, *args):
    check("p", *args, findings := Findings())
    return findings.counts.total()


def item(token, position):
    return Record(Kind.READ, extra=position, token=token)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([start(1), item(1, 0), item(1, 1), Record(Kind.READ_ALL, extra=2)], 0),
        ([start(1), item(1, 0), Record(Kind.BROKEN), start(2)], 0),
        ([start(1), item(1, 0), Record(Kind.BROKEN), outcome(0, Outcome.CANCELLED)], 0),
        ([start(1), item(1, 0), Record(Kind.BROKEN)], 1),
        ([start(1), item(1, 0), item(1, 0)], 1),
        ([start(1), item(1, 0), item(1, 2)], 1),
        ([start(1), item(1, 0), start(2), item(2, 1)], 1),
        ([start(1), item(1, 0), Record(Kind.READ_ALL, extra=2)], 1),
    ],
)
def test_a_stream_has_one_attempts_items_in_order(records, expected):
    assert violations(check_streams, records, False) == expected


@pytest.mark.parametrize(("saved_by", "restored", "expected"), [(1, 3, 0), (1, 4, 0), (1, 2, 1), (2, 0, 0), (3, 0, 0)])
def test_an_attempt_goes_on_from_what_earlier_attempts_saved(saved_by, restored, expected):
    records = [Record(Kind.RESTORED, extra=restored, token=2), Record(Kind.SAVED, extra=3, token=saved_by)]
    assert violations(check_checkpoints, records, ()) == expected


@pytest.mark.parametrize(
    ("started", "freezes", "expected"),
    [(1, [], 0), (3, [], 1), (3, [Freeze(None, 1, 2)], 0), (3, [Freeze(1, 4, 9)], 1)],
)
def test_a_reserved_job_may_start_late_only_after_a_freeze(started, freezes, expected):
    assert violations(check_reservations, [Record(Kind.RESERVED, token=1), start(1, time=started)], freezes) == expected


@pytest.mark.parametrize(("waits", "expected"), [([9] * 5, 1), ([9] * 4, 0), ([9] * 5 + [1], 0)])
def test_slots_of_dead_children_must_not_all_wait_for_their_leases(waits, expected):
    records = [each for wait in waits for each in (Record(Kind.ABANDONED), start(1, time=wait))]
    assert violations(check_abandoned_slots, records, 10) == expected


@pytest.mark.parametrize(
    ("line", "kills", "expected"),
    [("job p:a (t) expired: late", [], 0), ("job p:b (t) expired: late", [], 1), ("", [1], 0), ("", [60], 1)],
)
def test_an_expiry_must_be_logged_unless_a_worker_was_killed(tmp_path, line, kills, expected):
    (log := tmp_path / "worker.log").write_text(line)
    records = [Record(Kind.ACCEPTED, extra=digest("p:a")), outcome(0, Outcome.EXPIRED)]
    assert violations(check_logged, records, logged_jobs([log]), kills, 2) == expected


def attempt(place, time, ending=Ending.RETURNED, job=0):
    number = Place(0, place).number
    return [
        start(int(time * 10), number, time=time, extra=job or number),
        end(int(time * 10), number, ending, time=time),
    ]


def of_flow(kind, detail=0):
    return Record(kind, detail, number=Place(0, WHOLE).number)


def flow_run(without=None):
    """The steps of flow 0, one a second."""
    return [
        each for time, place in enumerate(flow_plan.steps_of(0), 1) if place != without for each in attempt(place, time)
    ]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([of_flow(Kind.ACCEPTED), *flow_run(), of_flow(Kind.OUTCOME, Outcome.SUCCEEDED)], set()),
        ([of_flow(Kind.SHED)], set()),
        (flow_run(), set()),  # its submit raised, but it was a flow
        ([*attempt(OPENING, 0.5), *flow_run()], set()),  # an attempt whose lease was lost
        ([of_flow(Kind.ACCEPTED)], {Violation.LOST_FLOW}),
        ([of_flow(Kind.ACCEPTED), *flow_run()], {Violation.LOST_FLOW}),
        (flow_run(without=CLOSING), {Violation.LOST_FLOW}),
        ([*flow_run(), *attempt(CLOSING, 99, Ending.INTERRUPTED)], {Violation.LOST_FLOW}),
        ([*flow_run(), *attempt(JOIN, 99)], {Violation.STEP_REPEATED}),
        ([*flow_run(), *attempt(CLOSING, 99, job=7)], {Violation.STEP_REPEATED}),
        ([*flow_run(without=CLOSING), *attempt(CLOSING, 0.5)], {Violation.STEP_EARLY}),
        ([*flow_run(), of_flow(Kind.OUTCOME, Outcome.FAILED)], {Violation.OUTCOME}),
        ([*flow_run(), of_flow(Kind.SHED)], {Violation.OUTCOME}),
        ([*flow_run(), of_flow(Kind.DAMAGED)], {Violation.DAMAGED}),
    ],
)
def test_a_flow_runs_whole_and_each_step_once(records, expected):
    Flows(records, (), findings := Findings())
    assert set(findings.counts) == expected


def test_the_profiles_of_flows_are_on_three_shards():
    assert {slot_of(f"{{{name}}}") * 3 // 16384 for name in flow_plan.FLOW_PROFILES} == {0, 1, 2}


def test_steps_may_stay_only_with_a_flow_that_will_be_forgotten(tmp_path):
    def left():
        check_keys(node, findings := Findings())
        check_step_outcomes([node], findings)
        return findings.counts.total()

    with Standalone(tmp_path) as redis, Fleet(redis.url) as app:
        [node], first, second = redis.nodes, app.profile("p", budget=1), app.profile("q", budget=1)
        echo, fail = first.task(lambda data: data, name="echo"), second.task(lambda *data: 1 / 0, name="fail")
        echo.step(bytes(600)).then(fail, bytes(40_000)).submit()
        assert (app.drain(), left()) == (2, 0)
        node.client.delete("fleet:{p}:flow_nodes")
        # The failed step's call, its blob, that blob's links, and the outcomes of both steps.
        assert left() == 4


def test_a_stray_member_of_any_key_is_found_unless_that_key_may_keep_it(tmp_path):
    found = set()
    with Standalone(tmp_path) as redis:
        client = redis.nodes[0].client
        for name, kind in scripts.key_types().items():
            key, member = f"fleet:{{p}}:{name}", "a/k/1 2 stray" if name == "window_ranges" else "a/k/1"
            client.hset(key, member, "name") if kind == "hash" else client.zadd(key, {member: 0})
            check_keys(redis.nodes[0], findings := Findings())
            found.update([name] if findings.counts else [])
            client.delete(key)
    assert set(scripts.key_types()) - found == leftovers.MAY_STAY


def test_blobs_may_stay_only_with_an_owner_that_will_be_forgotten(tmp_path):
    with Standalone(tmp_path) as redis, Fleet(redis.url) as app:
        profile, data = app.profile("p", budget=1), bytes(40_000)
        profile.task(lambda data: data, name="echo").submit(data)
        profile.task(lambda data: 1 / 0, name="fail").submit(data)
        profile.window(lambda window: None, name="batch", max_items=2, overlap=1).add_many("k", [data, data])
        assert app.drain() == 3
        client = redis.nodes[0].client
        check_keys(redis.nodes[0], findings := Findings())
        assert (client.hlen("fleet:{p}:blobs"), findings.counts) == (3, {})
        # A blob with no owner, one whose owner is gone, and an item from before its buffer's overlap.
        client.hset("fleet:{p}:blobs", "orphan", data)
        client.delete("fleet:{p}:jobs")
        client.hset("fleet:{p}:items", "batch/k/1", "1 item")
        check_keys(redis.nodes[0], findings)
        assert findings.counts == {Violation.KEY_LEFT: 3}


def test_what_is_left_in_redis(tmp_path):
    def left():
        check_keys(redis.nodes[0], findings := Findings())
        return set(findings.counts)

    with Standalone(tmp_path) as redis, Fleet(redis.url) as app:
        profile = app.profile("p", budget=1)
        profile.task(lambda: None, name="nothing").submit()
        assert left() == {Violation.KEY_LEFT}
        assert app.drain() == 1
        assert left() == set()
        with profile.slot():
            assert left() == {Violation.SLOT_LEFT}
        redis.nodes[0].client.delete("fleet:{p}:expiry")
        assert left() == {Violation.KEY_LEFT}


def test_memory_that_levels_off_is_told_from_a_leak():
    mebibyte = 2**20
    assert Trend.of([min(step, 100) * mebibyte + step % 7 * 50_000 for step in range(300)]).level
    assert not Trend.of([30 * mebibyte + step * 20_000 for step in range(300)]).level


def test_a_soak_reports_the_largest_process_unless_another_grows():
    small, large, growing = [10_000_000] * 300, [40_000_000] * 300, [step * 20_000 + 1 for step in range(300)]
    assert trend_to_report([small, large]) == Trend.of(large)
    assert trend_to_report([small, growing, large]) == Trend.of(growing)
