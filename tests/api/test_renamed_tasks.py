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
