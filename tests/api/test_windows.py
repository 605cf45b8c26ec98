import asyncio
import random
from dataclasses import dataclass

import pytest

import fleet
from fleet import Fleet, Window
from fleet.model import envelope
from fleet.model.window import WindowSettings
from fleet.store import formats, jobs, windows
from fleet.store.calls import Sender
from tests.support.invariants import check_profile
from tests.support.servers import until
from tests.support.stores import ERROR, succeed, window_in


def collecting(harness, profile=None, **options):
    seen = []
    main = harness.app.profile("main", budget=2, **profile or {})
    return main.window(lambda window: seen.append(window.items), name="batch", **options), seen


def test_a_window_is_ready_when_full_and_then_when_quiet(harness):
    batch, seen = collecting(harness, max_items=3, quiet=10)
    assert batch.add_many("k", [1, 2, 3, 4, 5]) == 5
    harness.advance(9.999)
    assert (harness.drain(), seen) == (1, [[1, 2, 3]])
    harness.advance(0.001)
    assert (harness.drain(), seen) == (1, [[1, 2, 3], [4, 5]])


def test_overlap_opens_the_next_window_and_never_makes_one(harness):
    batch, seen = collecting(harness, max_items=3, overlap=2, remember=3600)
    batch.add_many("k", list("pq"))
    assert (batch.flush("k"), harness.drain()) == (2, 1)
    for item in "abcd":
        batch.add("k", item)
    harness.drain()
    assert list(map("".join, seen)) == ["pq", "pqa", "qab", "abc", "bcd"]
    harness.advance(3600)
    assert (batch.flush("k"), harness.drain()) == (0, 0)
    batch.add("k", "z"), batch.flush("k"), harness.drain()
    assert seen[-1] == ["z"], "an idle key's overlap expires"


def test_a_trickle_fires_at_max_wait(harness):
    batch, seen = collecting(harness, max_items=100, quiet=10, max_wait=30)
    for n in range(8):
        batch.add("k", n)
        harness.advance(9)
        harness.drain()
    assert seen == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_repeated_id_adds_nothing_and_does_not_restart_the_quiet(harness):
    batch, seen = collecting(harness, quiet=10, remember=60)
    assert (batch.add("k", "first", id=1), batch.add("other", "own", id=1)) == (True, True)
    harness.advance(9)
    assert asyncio.run(batch.aio.add("k", "again", id=1)) is False
    harness.advance(1)
    assert (harness.drain(), batch.add("k", "late", id=1)) == (2, False)
    harness.advance(50)
    assert batch.add_many("k", "a b c".split(), ids=[1, 1, None]) == 2  # noqa: SIM905
    assert seen == [["first"], ["own"]]


@dataclass
class Episode:
    text: str


def test_a_failed_window_is_retried_frozen_and_blocks_only_its_key(harness):
    seen, odd = [], "user 7/é\n"

    @harness.app.profile("main", budget=2).window(quiet=1, max_backoff=60)
    def consolidate(window: Window[Episode]) -> int:
        seen.append((window, fleet.current_job().token))
        if window.key == odd and len(seen) < 30:
            consolidate.add(odd, Episode("meanwhile"))
            raise OSError
        return len(window.items)

    consolidate.add(odd, Episode("a")), consolidate.add("fine", Episode("b"))
    harness.advance(1)
    assert harness.drain() == 2
    assert harness.app.metrics()["main"].stuck == (odd,)
    assert "keeps failing blocks 1 key: 'user 7/é\\n'" in harness.app.narrate()
    while len(seen) < 30:
        harness.advance(60)
        assert harness.run_one()
    attempts, tokens = zip(*((window, token) for window, token in seen if window.key == odd), strict=True)
    assert all(window == attempts[0] for window in attempts)
    assert (attempts[0].items, len(set(tokens))) == ([Episode("a")], 29)
    assert harness.app.job(attempts[0].ref).result() == 1
    assert (harness.run_one().result(), harness.app.metrics()["main"].stuck) == (28, ())


def test_with_retries_a_window_becomes_a_dead_letter_and_the_key_moves_on(harness):
    @harness.app.profile("main", budget=1).window(max_items=2, retries=1, retry_delay=1)
    def ratios(window):
        return [1 / n for n in window.items]

    ratios.add_many("k", [1, 0, 2, 4])
    assert harness.drain() == 1
    harness.advance(1)
    assert harness.drain() == 2
    [dead] = harness.app.jobs("main", "dead")
    ([window], _) = harness.app.job(dead.id).arguments()
    assert (window.items, window.ref, harness.app.metrics()["main"].succeeded) == ([1, 0], dead.id, 1)


def test_items_count_toward_max_queue(harness):
    batch, seen = collecting(harness, {"max_queue": 5}, max_items=2)
    plain = harness.app.profiles["main"].task(lambda: 1, name="plain")
    plain.submit()
    with pytest.raises(fleet.QueueFull) as caught:
        batch.add_many("k", range(10), ids=range(10))
    assert (caught.value.accepted, caught.value.shed, batch.add("k", 0, id=0)) == ([0, 1, 2, 3], 6, False)
    with pytest.raises(fleet.QueueFull):
        plain.submit()
    harness.drain()
    assert (batch.add_many("k", range(6), ids=range(6)), seen) == (2, [[0, 1], [2, 3]])


def test_bad_window_settings_and_items():
    main = Fleet("memory://").profile("main", budget=1)
    for options, message in [({"max_items": 3, "overlap": 3}, "must be below max_items"), ({"quite": 1}, "'quiet'")]:
        with pytest.raises(fleet.ConfigError, match=message):
            main.window(lambda window: 1, name="bad", **options)
    with pytest.raises(fleet.ConfigError, match="one argument"):
        main.window(lambda: 1, name="bad")
    with pytest.warns(fleet.FleetWarning) as caught:
        batch = main.window(lambda window: 1, name="batch", quiet=0, max_wait=-1, timeout=0)
    assert (len(caught), batch.settings.quiet, batch.settings.max_wait) == (3, 120, 600)
    assert main.tasks["batch"].settings.timeout is None
    with pytest.raises(fleet.EncodeError, match="item 1"):
        batch.add_many("k", [1, object()])
    with pytest.raises(fleet.BadArguments):
        batch.add_many("k", "text")
    assert main.app.metrics()["main"].items == 0


def test_on_workers_a_window_outlives_crashes_and_timeouts(project):
    tasks = project.load("""
        @app.profile("main", budget=4).window(max_items=2, quiet=0.1, timeout=1, max_crashes=1, retry_delay=0.01)
        def batch(window):
            attempt = fleet.current_job().attempt
            if attempt > 3:
                hold()  # an attempt that times out here leaves no note, and is retried
            note("window", window.items, window.hash)
            if window.items == [1, 2] and attempt < 4:
                os._exit(1) if attempt < 3 else time.sleep(600)
    """)
    project.worker("--poll-interval", "1h"), project.worker("--poll-interval", "1h")
    tasks.batch.add_many("k", [1, 2])
    project.noted("window", 3)
    tasks.batch.add_many("k", [3, 4, 5])
    assert "a failing window blocks 'k'" in project.fleet("status")
    project.release()
    seen = [note.details for note in project.noted("window", 6)]
    assert [items for items, _ in seen] == [[1, 2]] * 4 + [[3, 4], [5]]
    assert len({digest for _, digest in seen}) == 3
    until(lambda: tasks.app.metrics()["main"].succeeded == 3)


def add(main, key, items, settings, ids=None, names=("a",)):
    pairs = list(zip(ids or [""] * len(items), map(envelope.pack, items), strict=True))
    return main.run(windows.add(main.keys, main.sender.next(), names=names, key=key, settings=settings, items=pairs))


def test_open_keys_cost_an_idle_worker_nothing_and_their_memory_returns(store):
    main = store(budget=256)
    settings = WindowSettings(overlap=1, remember=1000)

    def idle_cost(keys):
        for key in keys:
            add(main, key, [b"x"], settings, ["id"])
        main.maintain(), main.exchange(5)  # the first call of a script also loads it
        return main.commands(lambda: (main.maintain(), main.exchange(5)))

    assert idle_cost(f"few{n}" for n in range(10)) == idle_cost(f"many{n}" for n in range(5000))
    main.advance(120_000)
    main.maintain()
    claims = []
    while claims := main.claim(256, [succeed(claim, keep=1) for claim in claims]):
        pass
    assert main.metrics().succeeded == 5010
    main.advance(1_000_000)
    main.maintain()
    assert main.left_over() == set()


def test_a_window_of_large_items_is_cut_short(store):
    main = store(budget=1)
    for _ in range(9):
        add(main, "k", [b"x" * 3 * 2**20], WindowSettings(max_items=7, overlap=5))
    [first] = main.claim()
    cut = [window_in(main.payload(first))]
    [second] = main.claim(1, [succeed(first)])
    cut.append(window_in(main.payload(second)))
    assert [(window.overlap, len(window.new)) for window in cut] == [(0, 5), (2, 3)]


@pytest.mark.parametrize("seed", range(20))
def test_random_window_histories(store, seed):
    """Whatever happens to its attempts, each key's items come once, in order, in windows that never change."""
    chance = random.Random(seed)
    main = store(budget=3, lease=10, key_budget=chance.choice([None, 1]), max_queue=chance.choice([None, 20]))
    size = chance.randint(1, 5)
    settings = WindowSettings(size, quiet=3, max_wait=8, overlap=chance.randrange(size), remember=10**6)
    added, frozen, held = {key: [] for key in "abc"}, {key: {} for key in "abc"}, []
    # In some histories the window is being renamed.
    names = [["a"], ["new", "a"]][: 1 + seed % 2]

    def note(window):
        assert frozen[window.key].setdefault(window.ref, window) == window
        assert list(frozen[window.key])[-1] == window.ref, "no earlier window runs after a later one"
        assert window.overlap < len(window.items) <= size

    def claim(free, settle=(), tasks="a new"):
        for each in main.claim(free, settle, tasks=tasks):
            note(window_in(main.payload(each)))
            held.append(each)
        leased = [lease.split()[7].split(b"/")[1] for lease in main.client.hvals("fleet:{main}:lease_records")]
        assert len(leased) == len(set(leased)), "one window of a key at a time, until its work has stopped"

    def verdict(each):
        if chance.random() < 0.1:
            return each.failed(ERROR, 1, formats.KEEP_LEASE)
        held.remove(each)
        return chance.choice([succeed(each), succeed(each), each.retried(2, ERROR), each.crashed(ERROR)])

    for step in range(200):
        main.twice, key, action = chance.random() < 0.2, chance.choice("abc"), chance.random()
        if action < 0.35:
            items = [b"%d" % chance.randrange(step + 1) + key.encode() for _ in range(chance.randint(1, 4))]
            for item, letter in zip(items, add(main, key, items, settings, items, chance.choice(names)), strict=False):
                assert (letter == "=") == (item in added[key])
                added[key] += [item] * (letter == "+")
        elif action < 0.75:
            claim(
                chance.randint(0, 3),
                [verdict(each) for each in held[:] if chance.random() < 0.6],
                chance.choice(["a", "a new", "a new", "b"]),
            )
        elif action < 0.8:
            main.run(windows.flush(main.keys, main.sender.next(), names=chance.choice(names), key=key))
        elif action < 0.85 and (waiting := main.listed(chance.choice(["queued", "running"]))):
            main.run(jobs.cancel(main.keys, Sender().next(), waiting[0]))
            note(window_in(main.run(jobs.payload(main.keys, waiting[0]))))
        else:
            main.advance(chance.choice([500, 2000, 6000]))
            main.maintain()
        check_profile(main.client, "fleet:{main}:")
    while (metrics := main.metrics()).items + metrics.queued + metrics.delayed + metrics.in_flight:
        main.advance(10_000)
        claim(3, [succeed(held.pop()) for _ in held[:]])
        main.maintain()
    for key, by_ref in frozen.items():
        assert [item for window in by_ref.values() for item in window.new] == added[key]
        before = []
        for window in by_ref.values():
            assert window.items[: window.overlap] == before[max(0, len(before) - settings.overlap) :]
            before = window.items
