"""The window "old" is renamed "new", and keeps one buffer for each key."""

import pytest

from fleet.store import usage
from tests.support.stores import DAY, fail, ids, succeed, window_in

OLD, BOTH, NEW = "old", "new old", "new"


def items_of(main, claims):
    return [window_in(main.payload(claim)).items for claim in claims]


@pytest.mark.parametrize(
    "deploys", [(OLD, BOTH, NEW), (BOTH, OLD, BOTH), (NEW, BOTH, OLD), (OLD, BOTH, "newest new", "newest")]
)
def test_a_key_that_is_never_idle_follows_each_deploy(store, deploys):
    main, running = store(budget=5), []
    for number, names in enumerate(deploys):
        main.add_items([b"%d" % number] * (1 if number else 2), names=names, max_items=2, overlap=1)
        if running:
            assert main.claim(5, tasks="old new newest") == [], "its last window is still running"
            [buffer], _ = main.run(usage.buffers(main.keys, "0"))
            assert buffer.task == names.split()[0]
        running = main.claim(5, map(succeed, running), tasks=names.split()[0])
        assert items_of(main, running) == [[b"%d" % max(number - 1, 0), b"%d" % number]]
    main.exchange(settle=map(succeed, running))
    main.advance(2 * DAY)
    main.maintain()
    assert main.left_over() == set()


def test_a_dead_letter_under_the_new_name_can_be_retried(store):
    main = store(budget=5)
    main.add_items([b"1"], names=OLD, max_items=2)
    main.add_items([b"2"], names=BOTH, max_items=2)
    [claim] = main.claim(tasks=NEW)
    main.exchange(settle=[fail(claim)])
    main.revive(*ids([claim]))
    assert items_of(main, main.claim(tasks=NEW)) == [[b"1", b"2"]]


def test_two_windows_that_become_one_lose_no_item(store):
    main = store(budget=5)
    for names in (OLD, NEW, BOTH):
        main.add_items([names.encode()], names=names, quiet=1)
    main.advance(1000)
    assert sorted(items_of(main, main.claim(5, tasks=BOTH))) == [[b"new", b"new old"], [b"old"]]


def test_a_repair_keeps_only_the_links_that_a_buffer_lists(store):
    main = store(budget=5)
    main.add_items([b"1"], names=BOTH)
    main.client.hset(main.keys.named("buffers"), mapping={"other/k": "=new", "old/gone": "=new"})
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    assert sorted(main.client.hkeys(main.keys.named("buffers"))) == [b"new/k", b"old/k"]
