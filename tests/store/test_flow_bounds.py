"""What one script does for a flow does not grow with the flow."""

import contextlib

import pytest

from fleet import group
from fleet.store import jobs
from fleet.store.calls import Sender
from tests.support.flow_stores import FlowStore, with_effort
from tests.support.stores import fail

EFFORT = 20
SHAPES = {
    "group": lambda a, b, size: group((a, b)[number % 2].step() for number in range(size)).then(a),
    "lenient": lambda a, b, size: group((a.step() for _ in range(size)), return_exceptions=True).then(b),
    "handlers": lambda a, b, size: group(a.step().on_failure(b) for _ in range(size)),
    "empty groups": lambda a, b, size: a.step().then(group(group([]) for _ in range(size))),
}


def most_words(server, folder, shape, size):
    """The most that a script passes to Redis's commands while the flow expires, fails, succeeds and is forgotten."""
    settings = {"a": {"budget": 20, "max_queue": 5}, "b": {"budget": 20}}
    store, counts = FlowStore(server, settings, with_effort(EFFORT, folder)), []
    a, b = (store.task(name, lambda *given: None, name) for name in settings)

    def count_words(command):
        server.client.echo("end")
        lines = iter(lambda: monitor.connection.read_response().partition(b"] ")[2], b'"ECHO" "end"')
        counts.append(sum(line.count(b'" "') for line in lines if not line.startswith(b'"EVAL')))

    def work(settlement):
        """The first step of all ends last."""
        first = store.exchange("a", 1).claim_reply.claims
        for _ in range(2 * size):
            if store.is_idle():
                break
            store.advance(1)
            claims = {name: store.exchange(name, 10).claim_reply.claims for name in settings}
            if not any(claims.values()):
                claims["a"], first = first, []
            for name, its_claims in claims.items():
                store.exchange(name, 0, [settlement(name, claim) for claim in its_claims])
            store.deliver_all()

    with contextlib.closing(store):
        store.run(store.submitting(SHAPES[shape](a, b, size).options(id="flow", deadline=1)))
        with server.client.monitor() as monitor:
            store.after_script = count_words
            store.advance(1000)
            store.maintain("a")
            for settlement in (
                lambda _, claim: fail(claim),
                lambda name, claim: store.returned(name, claim, "." * 600),
            ):
                store.deliver_all()
                store.run(jobs.revive(store.keys("a"), "flow"))
                work(settlement)
            assert not isinstance(store.result("a:flow"), Exception | None)
            store.run(jobs.forget(store.keys("a"), Sender().next(), "flow"))
        assert not store.left_over()
    server.client.flushall()
    return max(counts)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_script_does_no_more_for_a_larger_flow(server, lua_folder, shape):
    assert most_words(server, lua_folder, shape, 120) < 1.3 * most_words(server, lua_folder, shape, 40)
