"""Dropping the work that waits in a profile."""

import pytest

from fleet.admin.deletion import purge
from fleet.store import jobs, search
from tests.support.stores import DAY, ERROR, fail, ids, large, succeed, window_in


def test_a_purge_cancels_what_waits_and_leaves_the_rest(store):
    main = store(budget=3)
    dead, running, retried = main.submit(3)
    first, _, third = main.claim(3)
    main.exchange(settle=[fail(first), third.retried(60, ERROR)])
    waiting = [retried, *main.submit(task="other"), *main.submit(delay=9000)]
    assert not main.claim()
    waiting += main.submit(120, key="k") + main.submit(200)
    steps, until = [], main.run(search.now(main.keys))
    [later] = main.submit()
    assert main.run_admin(purge, "main", until, steps.append) == (323, 0)
    assert (sum(steps), max(steps)) == (323, 50)
    assert sorted(main.listed("cancelled")) == sorted(waiting)
    assert (main.listed("dead"), set(main.listed("unfinished"))) == ([dead], {running, later})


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
    before, main.twice, steps = main.metrics(), twice, []
    assert main.run_admin(purge, "main", main.run(search.now(main.keys)), steps.append) == (before.queued, before.items)
    assert max(steps) <= 1100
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


@pytest.mark.parametrize(("before", "after"), [(1, 1), (3, 2), (5, 1), (2500, 2)])
def test_a_purge_spares_the_items_that_were_added_after_its_count(store, before, after):
    main = store(budget=1)
    settings = {"max_items": 4, "overlap": 1, "quiet": 60, "max_wait": 60}
    for start in range(0, before, 1000):
        main.add_items([b"old"] * min(1000, before - start), **settings)
    until = main.run(search.now(main.keys))
    main.advance(30_000)
    main.add_items([b"new"] * after, **settings)
    assert main.run_admin(purge, "main", until, id) == (before + after >= 4, before)
    main.advance(59_999)
    assert not main.claim(), "the time that they have waited is their own"
    main.advance(1)
    [claim] = main.claim()
    assert window_in(main.payload(claim)).items == [b"new"] * after
    main.exchange(settle=[succeed(claim)])
    main.advance(30 * DAY)
    main.maintain()
    assert main.left_over() == set()


def test_a_purged_item_is_no_overlap(store):
    main = store(budget=1)
    main.add_items([b"a", b"b"], max_items=2, overlap=1)
    assert main.run_admin(purge, "main", main.run(search.now(main.keys)), id) == (1, 2)
    main.add_items([b"c", b"d"], max_items=2, overlap=1)
    assert window_in(main.payload(main.claim()[0])).items == [b"c", b"d"]


def test_a_purge_drops_the_items_behind_a_window_that_is_forgotten_and_still_stopping(store):
    main = store(budget=1)
    main.add_items([b"a", b"b", b"c"], max_items=2, quiet=60, max_wait=60)
    [window] = ids(main.claim())
    main.cancel(window)
    main.run(jobs.forget(main.keys, main.sender.next(), window))
    assert main.run_admin(purge, "main", main.run(search.now(main.keys)), id) == (0, 1)
