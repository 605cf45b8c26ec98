"""The lists of busiest keys, slot() holders and window buffers."""

import contextlib

import pytest

from fleet.admin import usage
from fleet.errors import ConfigError


def test_the_busiest_keys_are_found_among_thousands(app, monkeypatch):
    task = app.profile("mail", budget=4, key_rate=0.5).task(name="send", key=lambda key: key)(lambda key: None)
    task.submit_many([(f"quiet-{number}",) for number in range(3000)] + [("é/1",)] * 5 + [("second",)] * 3)

    found, seen, total = app.backend.run(usage.busiest_keys(app.backend, "mail", 2))
    assert [(each.key, each.unfinished, each.budget, each.rate) for each in found] == [
        ("é/1", 5, None, 0.5),
        ("second", 3, None, 0.5),
    ]
    assert seen == total == 3002

    monkeypatch.setattr(usage, "_MOST_KEY_STEPS", 1)
    _, seen, total = app.backend.run(usage.busiest_keys(app.backend, "mail", 2))
    assert 0 < seen < total == 3002


def test_a_key_that_is_held_for_a_retry_has_nothing_running(app):
    def read():
        [key] = app.backend.run(usage.busiest_keys(app.backend, "mail", 5)).found
        return key.unfinished, key.running, key.held_back

    during = []

    @app.profile("mail", budget=4, key_budget=1).task(retries=1, retry_delay=3600)
    def send():
        during.append(read())
        raise TimeoutError

    send.options(key="acme").submit_many([()] * 2)
    assert app.drain() == 1
    assert (during, read()) == ([(2, 1, True)], (2, 0, True))


def test_slot_holders_come_in_pages(app):
    db = app.profile("db", budget=20)
    with contextlib.ExitStack() as held:
        for weight in (1, 2, 3):
            held.enter_context(db.slot(weight=weight))
        first = app.backend.run(usage.list_slot_holders(app.backend, "db", 2, None))
        last = app.backend.run(usage.list_slot_holders(app.backend, "db", 2, first.cursor))
    assert (len(first), last.cursor) == (2, None)
    assert sorted(holder.weight for holder in (*first, *last)) == [1, 2, 3]


def test_buffers_come_in_pages_and_add_up_to_the_items(app):
    digest = app.profile("mail", budget=1).window(name="digest", max_items=2)(lambda window: None)
    for number in range(600):
        digest.add(f"key-{number}", 1)
    digest.add("key-0", 2)
    pages = [app.backend.run(usage.list_buffers(app.backend, "mail", None))]
    while pages[-1].cursor:
        pages.append(app.backend.run(usage.list_buffers(app.backend, "mail", pages[-1].cursor)))

    found = {buffer.key: buffer for page in pages for buffer in page}
    assert len(pages) > 1
    assert sum(buffer.items for buffer in found.values()) == app.metrics()["mail"].items == 601
    assert (app.job(found["key-0"].job).status(), found["key-0"].due_at) == ("queued", None)
    assert (found["key-1"].job, found["key-1"].due_at - found["key-1"].oldest_at) == (None, pytest.approx(120))
    with pytest.raises(ConfigError, match="not the cursor"):
        app.backend.run(usage.list_buffers(app.backend, "mail", "x"))
