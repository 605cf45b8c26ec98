"""Old and new code name one task differently, and run side by side."""

import pytest

from fleet import Fleet


@pytest.mark.parametrize("first", [0, 1])
def test_both_names_share_unique_values(server, first):
    with Fleet(server.url) as old, Fleet(server.url) as new:
        send = old.profile("main", budget=1).task(lambda: None, name="send")
        deliver = new.profile("main", budget=1).task(lambda: None, name="deliver", aliases=["send"])
        one, other = (task.options(unique="acme") for task in ((send, deliver), (deliver, send))[first])
        job = one.submit()
        assert other.submit().id == job.id
        job.cancel()
        assert not server.client.exists("fleet:{main}:unique")
        assert other.submit().id != job.id


@pytest.mark.parametrize("first", [0, 1])
def test_both_names_of_a_window_share_items_and_their_ids(server, first):
    seen = []

    def collect(window):
        seen.append(window.items)

    with Fleet(server.url) as old, Fleet(server.url) as new:
        digest = old.profile("main", budget=2).window(collect, name="digest")
        summary = new.profile("main", budget=2).window(collect, name="summary", aliases=["digest"])
        one, other = ((digest, summary), (summary, digest))[first]
        assert one.add("k", 1, id=1)
        assert other.flush("k") == 1
        assert other.add_many("k", [1, 2], ids=[1, 2]) == 1
        assert one.add_many("k", [2, 3], ids=[2, 3]) == 1
        assert (new.drain(), seen) == (1, [[1, 2, 3]])
        assert not server.client.exists("fleet:{main}:buffers")
        assert not other.add("k", 3, id=3)
