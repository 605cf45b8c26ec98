"""A window refers to a range of its buffer's items, which are kept exactly while somebody needs them."""

import random
from itertools import permutations

import pytest

from fleet.store import jobs, work
from tests.support.invariants import check_profile
from tests.support.stores import DAY, fail, large, succeed, window_in


def items_of(main, job):
    return list(window_in(main.run(jobs.payload(main.keys, job))).items)


def dead_window(main):
    [claim] = main.claim()
    main.exchange(settle=[fail(claim)])
    return claim.id.decode()


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_windows_that_overlap_can_be_deleted_in_any_order(store, order):
    main, items = store(budget=1), [large(str(n)) if n % 2 else b"%d" % n for n in range(6)]
    main.add_items(items, max_items=4, overlap=3)
    dead = {n: dead_window(main) for n in range(3)}
    for n in order:
        assert {m: items_of(main, job) for m, job in dead.items()} == {m: items[m : m + 4] for m in dead}
        main.discard(dead.pop(n))
        check_profile(main.client, "fleet:{main}:")
    assert main.size("items") == 3, "the next window's overlap"


def test_a_dead_window_keeps_its_items_when_its_buffer_has_gone_and_come_again(store):
    main = store(budget=2)
    main.add_items([b"1", b"2"], max_items=2, overlap=1, remember=1)
    job = dead_window(main)
    main.advance(1000)
    main.maintain()
    main.add_items([b"3", b"4"], max_items=2)
    main.revive(job)
    assert sorted(list(window_in(claim.payload).items) for claim in main.claim(2)) == [[b"1", b"2"], [b"3", b"4"]]


def test_no_two_items_of_a_key_ever_get_the_same_number(store):
    """Otherwise a worker that reads a window's items late could get those of a later window."""
    main, seen = store(budget=1), []
    for _ in range(3):
        main.add_items([b"item"] * 100, max_items=100)
        seen += main.client.hkeys(main.keys.named("items"))
        main.exchange(settle=map(succeed, main.claim()))
    assert len(set(seen)) == 300


def test_a_window_that_is_cancelled_before_it_runs_keeps_its_items_with_its_outcome(store):
    main = store(budget=1)
    main.add_items([b"1", large("2"), b"3"], max_items=2)
    [job] = main.listed("queued")
    main.cancel(job)
    assert (items_of(main, job), main.metrics().items) == ([b"1", large("2")], 1)


def test_the_items_of_many_windows_are_deleted_in_bounded_steps(store):
    main, dead = store(budget=1), []
    for _ in range(10):
        main.add_items([b"item"] * 1000, max_items=1000)
        dead.append(dead_window(main))
    main.advance(15 * DAY)
    left = [main.size("items")]
    while left[-1]:
        main.run(work.maintain(main.keys))
        check_profile(main.client, "fleet:{main}:")
        left.append(main.size("items"))
        assert 0 < left[-2] - left[-1] <= 3000


@pytest.mark.parametrize("seed", range(6))
def test_each_item_is_new_in_one_window_and_no_window_changes(store, seed):
    main, chance = store(budget=3), random.Random(seed)
    added, windows, dead = [], {}, []

    def work_once(free):
        for claim in main.claim(free):
            window = window_in(main.payload(claim))
            assert windows.setdefault(window.ref, window) == window
            if chance.random() < 0.5:
                dead.append(claim.id.decode())
            main.exchange(settle=[fail(claim) if claim.id.decode() in dead else succeed(claim)])

    for _ in range(120):
        main.twice, what = chance.random() < 0.2, chance.randrange(6)
        if what < 2:
            items = [large(f"<{len(added) + n}>", chance.choice([0, 0, 40_000])) for n in range(chance.randint(1, 4))]
            # A deploy can change a task's settings while its items wait.
            most = chance.randint(1, 5)
            main.add_items(items, max_items=most, overlap=chance.randrange(most), quiet=1, max_wait=2, remember=3)
            added += items
        elif what < 4:
            work_once(3)
        elif what == 4 and dead:
            job = chance.choice(dead)
            dead[:] = [each for each in dead if each != job]
            chance.choice([main.revive, main.discard])(job)
        else:
            main.advance(chance.choice([1, 1000, 4000]))
            main.maintain()
        check_profile(main.client, "fleet:{main}:")
    while main.metrics().items:
        main.advance(2000)
        work_once(3)
    assert [item for window in windows.values() for item in window.items[window.overlap :]] == added
