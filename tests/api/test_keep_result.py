"""`keep_result` applies to jobs that end while they wait, with no worker to say what it is."""

import pytest

import fleet
from fleet import Fleet


@pytest.mark.parametrize(
    ("options", "state", "seconds"),
    [
        ({}, "cancelled", 3600),
        ({"keep_result": 86_400}, "cancelled", 86_400),
        ({"keep_result": 300}, "cancelled", 300),
        ({"keep_result": 0}, "cancelled", 60),
        ({"keep_result": 0, "deadline": 5}, "expired", 60),
        ({"keep_result": 0, "deadline": 5, "on_error": lambda error, info: None}, "expired", 3600),
    ],
)
def test_how_long_a_job_that_never_ran_is_kept(fleet_harness, options, state, seconds):
    kit = fleet_harness(Fleet("memory://"))
    job = kit.app.profile("main", budget=1).task(lambda: None, name="job", **options).submit()
    job.cancel() if state == "cancelled" else kit.advance(5)
    assert job.status() == state
    kit.advance(seconds - 1)
    assert kit.app.job(job.id).status() == state
    kit.advance(2)
    with pytest.raises(fleet.JobNotFound):
        kit.app.job(job.id).info()
