"""The scripts that store a stream, with every request sent twice."""

import pytest

from fleet.store import jobs, streams
from tests.support.stores import DAY, ERROR, Store, fail, large, succeed

MIB = 1024 * 1024
KEYS = {"streams", "stream_chunks", "stream_data", "stream_deletions", "blobs", "blob_links", "uploads"}


@pytest.fixture
def main(store):
    main = store(budget=2)
    main.twice = True
    return main


def start(main):
    main.submit()
    return main.claim()[0]


def write(main, claim, first, count=1, data=b"x", **options):
    return main.run(streams.write(main.keys, claim.id.decode(), claim.token, first, count, data, **options))


def read(main, claim, position=0, run=b"", **options):
    return main.run(streams.read(main.keys, claim.id.decode(), run, position, position, **options))


def test_a_reader_gets_the_chunks_from_its_position(main):
    claim = start(main)
    for first, count, data in (0, 2, b"a"), (2, 3, large("b")), (5, 1, b"c"), (0, 2, b"a"):
        assert not write(main, claim, first, count, data).any
    assert read(main, claim).chunks == [(0, b"a"), (2, large("b")), (5, b"c")]
    assert read(main, claim, 4).chunks == [(2, large("b")), (5, b"c")]
    assert read(main, claim, 6).chunks == []
    assert write(main, claim, 6, keep_from=5) == ("", 6, True, False)
    page = read(main, claim, 4)
    assert (page.chunks, page.written, main.size("blobs")) == ([], 7, 0)


def test_only_the_holder_of_the_lease_can_write(main):
    lost = start(main)
    main.claim(0, [lost.put_back(b"released 0")])
    [claim] = main.claim()
    assert write(main, lost, 0, data=large("late")).refused == "lease lost"
    main.cancel(claim.id.decode())
    assert write(main, claim, 0).refused == "cancelled"
    assert not main.left_over() & KEYS


@pytest.mark.parametrize("was_read", [False, True])
def test_a_second_run_breaks_the_stream_only_if_the_first_was_read(main, was_read):
    first = start(main)
    write(main, first, 0, 2, b"first")
    run = read(main, first).run if was_read else b""
    main.claim(0, [first.put_back(b"released 0")])
    assert read(main, first).chunks == []
    assert read(main, first, 1, run).broken == read(main, first, 1).broken == was_read
    [second] = main.claim()
    assert write(main, second, 0, 3, b"second").taken == 0
    assert read(main, second, 1, run).broken == read(main, second, 1).broken == was_read
    assert read(main, second).chunks == [(0, b"second")]
    assert main.size("stream_data") == 1


@pytest.mark.parametrize("ending", ["expires", "dead letter expires", "discarded", "forgotten"])
def test_nothing_stays_once_the_job_is_forgotten(main, ending):
    claim = start(main)
    main.twice = False
    for position in range(2200 if ending == "expires" else 3):
        write(main, claim, position, data=large("a") if position == 1 else b"x")
    main.claim(0, [succeed(claim) if ending in ("expires", "forgotten") else fail(claim)])
    if ending == "discarded":
        main.discard(claim.id.decode())
    elif ending == "forgotten":
        main.run(jobs.forget(main.keys, main.sender.next(), claim.id.decode()))
    else:
        main.advance(15 * DAY)
        main.maintain()
    assert not main.left_over() & KEYS
    assert not read(main, claim).found
    assert not main.client.hexists(main.keys.state, "streams:bytes")


def test_a_repair_removes_what_half_a_script_has_left(main):
    gone, live = start(main), start(main)
    for claim in gone, live:
        write(main, claim, 0, data=large("a"))
        write(main, claim, 1)
    saved = {name: main.client.dump(main.keys.named(name)) for name in KEYS & main.left_over()}
    main.claim(0, [succeed(gone, keep=1)])
    main.advance(2000)
    main.maintain()
    for name, dump in saved.items():
        main.client.restore(main.keys.named(name), 0, dump, replace=True)
    main.client.hset(main.keys.named("stream_data"), "job 1 000000000000 1", " x")
    main.client.zadd(main.keys.named("stream_chunks"), {b"%b %b 000000000002 1" % (live.id, live.token): 0})
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    assert [main.size(name) for name in ("streams", "stream_chunks", "stream_data", "blobs")] == [1, 2, 2, 1]
    assert read(main, live).chunks == [(0, large("a")), (1, b"x")]


def test_a_full_redis_takes_few_large_chunks_that_have_no_reader(own_server):
    main = Store(server := own_server(), budget=1)
    claim = start(main)
    server.client.config_set("maxmemory", 1)
    try:
        for _ in range(2):
            assert write(main, claim, 0, data=large("a", 2 * MIB))
        for data in b"x" * 5000, large("b"):
            assert write(main, claim, 1, data=data, ending="closed") is None
        assert write(main, claim, 1)
        page = read(main, claim, 1)
        assert (page.chunks, page.closed) == ([(1, b"x")], False)
        assert write(main, claim, 2, data=large("c"))
    finally:
        main.close()


@pytest.mark.parametrize("ending", ["failed", "to be retried", "succeeded"])
def test_the_items_of_ended_runs_cannot_fill_redis(own_server, ending):
    main = Store(server := own_server("--maxmemory", str(24 * MIB)), budget=1)
    try:
        main.submit(40)
        ended = []
        while claims := main.claim():
            ended.append(claim := claims[0])
            write(main, claim, 0, data=bytes(MIB), ending="closed" if ending == "succeeded" else "")
            settle = {"failed": fail, "succeeded": succeed}.get(ending, lambda claim: claim.retried(60, ERROR))
            main.claim(0, [settle(claim)])
        assert server.client.info("memory")["used_memory"] < 0.85 * 24 * MIB
        if ending != "succeeded":
            assert len(ended) == 40
            return
        assert main.metrics().held_by_results, "no result has these items, so they must stay until they are read"
        for claim in ended:
            assert read(main, claim).chunks == [(0, bytes(MIB))]
            read(main, claim, 1)
        main.maintain()
        assert main.claim()
    finally:
        main.close()
