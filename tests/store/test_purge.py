"""Dropping the work that waits in a profile."""

import pytest

from fleet.admin.deletion import purge
from fleet.store import jobs
from tests.support.stores import DAY, ERROR, fail, large, succeed, window_in


def test_a_purge_cancels_what_waits_and_leaves_the_rest(store):
    main = store(budget=3)
    dead, running, retried = main.submit(3)
    first, _, third = main.claim(3)
    main.exchange(settle=[fail(first), third.retried(60, ERROR)])
    waiting = [retried, *main.submit(task="other"), *main.submit(delay=9000)]
    assert not main.claim()
    waiting += main.submit(120, key="k") + main.submit(200)
    steps = []
    assert main.run_admin(purge, "main", steps.append) == (323, 0)
    assert (sum(steps), max(steps)) == (323, 50)
    assert sorted(main.listed("cancelled")) == sorted(waiting)
    assert (main.listed("dead"), main.listed("unfinished")) == ([dead], [running])


@pytest.mark.parametrize("twice", [False, True])
def test_a_purge_drops_waiting_items_and_spares_the_window_that_runs(store, twice):
    main = store(budget=1)
    settings = {"max_items": 3, "overlap": 1, "quiet": 60, "max_wait": 60}
    main.add_items([b"a", b"b", b"c", large("d"), b"e"], "running", **settings)
    [claim] = main.claim()
    for _ in range(10):
        main.add_items([b"x"] * 250, "long", **settings)
    for number in range(150):
        main.add_items([b"y"] * (1 + number % 4), f"short{number}", **settings)
    count, main.twice, steps = main.metrics().items, twice, []
    assert main.run_admin(purge, "main", steps.append) == (0, count)
    assert max(steps) <= 1001
    assert (main.metrics().items, main.listed("waiting")) == (0, [])
    assert main.size("items") == 3 + len(main.listed("cancelled")), "each cancelled window keeps one"
    assert window_in(main.run(jobs.payload(main.keys, claim.id.decode()))).items == [b"a", b"b", b"c"]

    main.add_items([b"f", b"g", b"h"], "running", **settings)
    [claim] = main.claim(settle=[succeed(claim)])
    assert window_in(main.payload(claim)).items == [b"f", b"g", b"h"], "no overlap spans the items that were dropped"
    main.exchange(settle=[succeed(claim)])
    main.advance(30 * DAY)
    main.maintain()
    assert main.left_over() == set()
