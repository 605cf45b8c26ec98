"""A job's headers stay with it wherever it goes, and cost it no fast path."""

import pytest

from fleet.errors import DecodeError, PayloadTooLarge
from fleet.model import envelope
from fleet.store import jobs
from tests.support.stores import ERROR, fail, large, succeed, window_in

# These have every character that a stored line gives a meaning to.
HEADERS = {"traceparent": "00-4bf9-01", "odd": 'a=b {"c"}\n/ \udce9 é', "blob": "window"}


def test_jobs_with_headers_take_as_few_commands_as_those_without(store):
    main = store(budget=100)

    def cost(headers):
        def run():
            main.submit(100, headers=headers)
            main.exchange(settle=list(map(succeed, main.claim(100))))

        return main.commands(run)

    cost(None)
    # Either may be the one in which an exchange looks at the server's memory.
    assert min(cost(HEADERS), cost(HEADERS)) == min(cost(None), cost(None))


@pytest.mark.parametrize("arguments", [b"", b"{small}\n", large("arguments")], ids=["empty", "small", "large"])
@pytest.mark.parametrize("options", [{}, {"key": "k", "priority": 3}], ids=["plain", "keyed"])
def test_headers_survive_retries_lost_leases_dead_letters_and_revival(store, arguments, options):
    main, whole = store(budget=1, lease=1), envelope.pack(arguments, HEADERS)
    [job] = main.submit(payload=arguments, headers=HEADERS, **options)

    def claim(*settle):
        [claimed] = main.claim(1, settle)
        assert claimed.payload == whole
        return claimed

    claim(claim(claim().retried(0, ERROR)).crashed(ERROR))
    for _ in range(2):
        main.advance(5000)
        main.maintain()
    main.exchange(settle=[fail(claim())])
    assert envelope.read_headers(main.run(jobs.payload(main.keys, job))) == HEADERS
    assert main.revive(job) == "done"
    claim()


def test_a_dispatched_job_and_a_scheduled_one_have_their_headers(store):
    main = store(budget=2)
    [dispatched] = main.offer(["now"], headers=HEADERS, dispatch="caller").claim_reply.claims
    main.fire_schedule(envelope.pack(b"arguments", HEADERS))
    assert [envelope.read_headers(claim.payload) for claim in (dispatched, *main.claim())] == [HEADERS] * 2


def test_a_window_has_the_headers_of_each_item_and_those_of_the_last_as_its_own(store):
    main, items = store(budget=1), [b" 1", b"{2}\n", large("3"), b":4"]
    for item, headers in zip(items, [{"n": "1"}, None, {"n": "3"}, HEADERS], strict=True):
        main.add_items([item], headers=headers, max_items=4)
    [first] = main.claim()
    main.exchange(settle=[fail(first)])
    main.revive(first.id.decode())
    [again] = main.claim()
    assert again.payload == first.payload
    assert (list(window_in(again.payload).items), envelope.read_headers(again.payload)) == (items, HEADERS)
    assert envelope.split(again.payload)[0]["window"]["headers"] == [{"n": "1"}, {}, {"n": "3"}, HEADERS]


def test_headers_do_not_change_the_digest_that_receipts_hold():
    assert envelope.digest(envelope.pack(b"arguments", HEADERS)) == envelope.digest(envelope.pack(b"arguments"))


def test_headers_have_a_size_limit(store):
    main, room = store(budget=1), envelope.MAX_HEADER_BYTES - len(envelope.pack(b"", {"h": ""}))
    main.submit(headers={"h": "x" * room})
    assert envelope.read_headers(main.claim()[0].payload) == {"h": "x" * room}
    with pytest.raises(PayloadTooLarge, match="headers take 8,193 bytes, and may take 8,192"):
        main.submit(headers={"h": "x" * (room + 1)})
    with pytest.raises(PayloadTooLarge):
        main.add_items([b"item"], headers={"h": "x" * (room + 1)})


@pytest.mark.parametrize("line", [b"{", b"7", b"[]", b"null", b"\xff"])
def test_a_damaged_envelope_is_a_decode_error(line):
    with pytest.raises(DecodeError, match="envelope is damaged"):
        envelope.read_headers(line + b"\narguments")
