"""Large arguments, results and window items never pass through a script, and are kept exactly as long as needed."""

import contextlib
import socket

import pytest

import fleet
from fleet.model import envelope
from fleet.model.records import NewJob
from fleet.store import blobs, jobs, work
from tests.support.invariants import check_invariants
from tests.support.stores import DAY, ERROR, Store, fail, large, succeed, window_in

UPLOAD_MS = 600_000


@contextlib.contextmanager
def monitored(server):
    """Gives a list, which afterwards has a line for each command that Redis ran, in a script or not."""
    lines = []
    with socket.create_connection(("127.0.0.1", server.port), 20) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"MONITOR\r\n")
        replies.readline()
        yield lines
        server.client.echo("that was all")
        while (line := replies.readline()) and b"that was all" not in line:
            lines.append(line)


def submit_plan(main, *new_jobs, **options):
    return jobs.submit(main.keys, main.sender.next(), task="a", jobs=new_jobs, options=options)


def forget_all(main):
    for _ in range(2):
        main.advance(15 * DAY)
        main.maintain()


def test_no_script_is_given_a_large_value_or_reads_one(server, store):
    main = store(budget=5)
    with monitored(server) as lines:
        [job] = main.submit(payload=large("argument"))
        main.add_items([large("item"), b"small"], max_items=2)
        main.offer(["dispatched"], payload=large("dispatched"), dispatch="caller")
        claims = {main.payload(claim).partition(b"\n")[2][:4]: claim for claim in main.claim(5)}
        assert list(window_in(claims[b"item"].payload).items) == [large("item"), b"small"]
        main.exchange(settle=map(fail, claims.values()))
        main.revive(job)
        [again] = main.claim()
        main.exchange(settle=[succeed(again, value=large("result"))])
        assert (again.payload, main.value(job)) == (envelope.pack(large("argument")), large("result"))
        main.cancel("dispatched")
        forget_all(main)
    long_commands = {tuple(line.split()[3:5]) for line in lines if large("", 30_000) in line and b" lua]" not in line}
    assert long_commands == {(b'"HSET"', b'"fleet:{main}:blobs"')}
    in_scripts = [line for line in lines if b" lua]" in line]
    assert max(map(len, in_scripts)) < 2000
    assert {line.split()[3] for line in in_scripts if b':blobs"' in line} <= {
        b'"%b"' % name for name in (b"HEXISTS", b"HSTRLEN", b"HLEN", b"HDEL", b"HRANDFIELD")
    }
    assert main.size("blobs") == 0


@pytest.mark.parametrize("size", [blobs.MAX_INLINE + change for change in (-100, -1, 0, 1)])
def test_values_on_either_side_of_the_limit_come_back_whole(store, size):
    main, data = store(budget=1), b"\n".ljust(size - 1, b"{") + b"\n"
    [job] = main.submit(payload=data)
    [claim] = main.claim()
    main.exchange(settle=[succeed(claim, value=data)])
    assert (claim.payload, main.value(job)) == (b"\n" + data, data)
    assert main.size("blobs") == (size > blobs.MAX_INLINE)


@pytest.mark.parametrize("size", [30_000, 300_000])
def test_the_reply_to_a_claim_stays_small(store, size):
    main = store(budget=20)
    main.submit(20, payload=large("argument", size))
    plan = work.exchange(main.keys, main.sender.next(), worker="w", tasks="a", free=20)
    replies = []

    def recorded():
        with contextlib.suppress(StopIteration):
            command = next(plan)
            while True:
                replies.append((yield command))
                command = plan.send(replies[-1])

    main.run(recorded())
    assert len(repr(replies[0])) < 140_000
    assert len(repr(replies)) < 140_000 + work.PAYLOAD_KIB * 1024
    assert main.metrics().in_flight == 20


def test_a_request_that_is_sent_again_leaves_one_blob(store):
    main = store(budget=2)
    main.twice, requests = True, [main.sender.next() for _ in range(3)]
    # A plan that is made again uploads under new names.
    for _ in range(2):
        main.offer(["job"], payload=large("argument"), request=requests[0])
    for _ in range(2):
        main.add_items([large("item")], request=requests[1])
    assert (main.size("blobs"), main.size("uploads")) == (2, 0)
    [claim] = main.claim()
    settle, request = [succeed(claim, value=large("result"))], main.sender.next()
    for _ in range(2):
        main.run(work.exchange(main.keys, request, worker="w", settle=settle))
    assert (claim.payload, main.value("job")) == (envelope.pack(large("argument")), large("result"))
    assert (main.size("blobs"), main.size("uploads")) == (2, 0)


def test_what_is_turned_away_leaves_no_blob(store):
    main, payload = store(budget=1, max_queue=2, key_max_queue=1), large("argument")
    assert main.offer(["a", "b"], payload=payload, keys=["k", "k"], unique="u").letters == "+k"
    assert main.offer(["c"], payload=payload, unique="u").twin == "a"
    assert main.offer(["a"], payload=payload, chosen_ids=True).letters == "="
    assert main.offer(["d", "e"], payload=payload).letters == "+"
    assert main.add_items([large("item")]) == ""
    assert (main.size("blobs"), main.size("uploads")) == (2, 0)


def test_an_id_that_one_request_has_twice_gets_the_first_arguments(store):
    main, wholes = store(budget=1), [envelope.pack(large(text)) for text in ("first", "second")]
    assert main.run(submit_plan(main, *(NewJob("same", whole) for whole in wholes), chosen_ids=True)).letters == "+="
    [claim] = main.claim()
    main.exchange(settle=[succeed(claim)])
    assert (claim.payload, main.size("blobs")) == (wholes[0], 0)


def test_a_result_that_comes_too_late_leaves_no_blob(store):
    main = store(budget=1)
    [job] = main.submit()
    [claim] = main.claim()
    main.cancel(job)
    for _ in range(2):
        assert main.exchange(settle=[succeed(claim, value=large("result"))]).refused == [claim.token]
    assert main.size("blobs") == 0


@pytest.mark.parametrize("ending", ["cancelled", "expired", "failed", "discarded"])
def test_a_job_that_does_not_succeed_keeps_its_arguments_as_long_as_its_outcome(store, ending):
    main = store(budget=1)
    [job] = main.submit(payload=large("argument"), deadline=1000)
    if ending in ("failed", "discarded"):
        main.exchange(settle=[fail(*main.claim(1, [main.claim()[0].retried(0, ERROR)]))])
    elif ending == "cancelled":
        main.cancel(job)
    main.advance(UPLOAD_MS * 2)
    main.maintain()
    assert main.info(job).state.ended
    assert main.run(jobs.payload(main.keys, job)) == envelope.pack(large("argument"))
    main.discard(job) if ending == "discarded" else forget_all(main)
    assert not main.left_over() & {"blobs", "blob_links"}


@pytest.mark.parametrize("arrived", [slice(None), slice(1), slice(1, None)], ids=["both", "listing", "blob"])
def test_an_upload_that_no_script_follows_is_deleted(server, store, arrived):
    """The commands go to different keys, so a full Redis or a Cluster slot that is moving can refuse either one."""
    main = store(budget=1)
    kept = main.submit(3, payload=large("kept"))
    for words in next(submit_plan(main, NewJob("lost", envelope.pack(large("lost"))))).before[arrived]:
        server.client.execute_command(*words)
    uploaded = main.size("blobs")
    for ms in (0, 0, UPLOAD_MS - 1):
        main.advance(ms)
        main.maintain()
    assert main.size("blobs") == uploaded, "its script may be on its way"
    main.advance(1)
    main.maintain()
    assert (main.size("blobs"), main.size("uploads")) == (3, 0)
    assert {main.run(jobs.payload(main.keys, job)) for job in kept} == {envelope.pack(large("kept"))}


def test_a_stray_upload_of_a_blob_that_has_an_owner_does_not_delete_it(server, store):
    main = store(budget=1)
    plan = submit_plan(main, NewJob("job", envelope.pack(large("argument"))))
    command = next(plan)
    main.run(each for each in [command])
    for words in command.before:
        server.client.execute_command(*words)
    forget_all(main)
    assert main.claim()[0].payload == envelope.pack(large("argument"))


def test_a_server_that_has_lost_its_scripts_takes_the_blob_once(server, store):
    main = store(budget=1)
    server.client.script_flush()
    with monitored(server) as lines:
        main.submit(payload=large("argument"))
    assert sum(b"argument..." in line for line in lines) == 1
    assert main.claim()[0].payload == envelope.pack(large("argument"))


def test_a_full_redis_refuses_large_jobs_and_takes_large_results(own_server):
    server = own_server()
    main = Store(server, budget=1)
    [job] = main.submit(payload=large("argument"))
    server.client.config_set("maxmemory", 1)
    for request in (lambda: main.submit(payload=large("refused")), lambda: main.add_items([large("refused")])):
        with pytest.raises(fleet.Unavailable, match="out of memory"):
            request()
    [claim] = main.claim()
    assert main.exchange(settle=[succeed(claim, value=large("result"))]).refused == []
    assert (claim.payload, main.value(job)) == (envelope.pack(large("argument")), large("result"))
    assert not main.left_over() & {"blobs", "uploads", "queue"}
    server.client.config_set("maxmemory", 0)
    check_invariants(server.client)
    main.close()


def test_one_blob_does_not_make_plain_jobs_cost_a_command_each(store):
    main = store(budget=256)
    main.submit(payload=large("argument"), delay=DAY)

    def cost(batch):
        main.submit(batch)
        claims = main.claim(batch)
        return main.commands(lambda: main.exchange(settle=list(map(succeed, claims))))

    assert cost(200) <= cost(20) + 5


def test_one_read_of_outcomes_brings_a_bounded_size(store):
    main, value = store(budget=10), large("result", 200_000)
    short_ids = main.submit(10)
    main.exchange(settle=[succeed(claim, value=value) for claim in main.claim(10)])
    assert [outcome.partition(b"\n")[2] for outcome in main.run(jobs.collect(main.keys, short_ids))] == [value] * 3
    assert main.run(jobs.collect_up_to(main.keys, short_ids, 100_000)).answers == [None] * 10


def test_one_step_of_maintenance_forgets_a_bounded_number_of_blobs(server, store):
    main = store(budget=20)
    main.submit(1000)
    while claims := main.claim(20):
        main.exchange(settle=[claim.succeeded(1, 1, b"x" * (blobs.MAX_INLINE + 1)) for claim in claims])
    main.advance(2000)
    main.run(work.maintain(main.keys))
    assert 500 <= server.client.hlen(main.keys.named("blobs")) < 1000
    main.maintain()
    assert not server.client.exists(main.keys.named("blobs"))


def test_a_batch_with_a_large_job_goes_in_calls_that_the_general_script_can_take(server, monkeypatch):
    sizes, submit = [], jobs.submit
    monkeypatch.setattr(jobs, "submit", lambda *args: sizes.append(len(args[3])) or submit(*args))
    with fleet.Fleet(server.url) as app:
        task = app.profile("main", budget=1).task(lambda value: None, name="a")
        assert len(task.submit_many([(large("first"),), *[(b"",)] * 999])) == 1000
    assert max(sizes) == 250


@pytest.mark.parametrize("stale", ["no blob", "has an owner"])
def test_a_listing_that_stands_for_no_upload_does_not_hide_a_blob_that_has_none(store, stale):
    """At its memory limit, Redis can take either of an upload's two commands and refuse the other."""
    main = store(budget=1)
    main.submit(payload=large("arguments"))
    blobs, uploads = main.keys.named("blobs"), main.keys.named("uploads")
    main.client.zadd(uploads, {"refused" if stale == "no blob" else main.client.hkeys(blobs)[0]: 0})
    main.client.hset(blobs, "unlisted", "data")
    main.maintain()
    assert main.client.zrange(uploads, 0, -1) == [b"unlisted"]
