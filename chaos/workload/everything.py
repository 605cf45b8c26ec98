"""The whole app: every profile, and the hooks in a round that has them."""

from collections.abc import Iterator

from chaos.exchanges import record_exchanges
from chaos.records import Kind
from chaos.workload import basic, callers, checkpoints, flows, large, resources, streams
from chaos.workload.common import app, journals, setting
from fleet import CurrentJob, Submission

__all__ = ["app", "basic", "callers", "checkpoints", "flows", "large", "resources", "streams"]

record_exchanges(journals)


def _name_the_job(submission: Submission) -> None:
    if submission.via != "flow":
        submission.headers["job"] = submission.id


def _check_the_name(job: CurrentJob) -> Iterator[None]:
    if job.profile != "batches" and job.headers.get("job", job.id) != job.id:
        journals[job.profile].note(Kind.INHERITED)
    yield


if setting.hooks:
    app.on_submit(_name_the_job)
    app.around_job(_check_the_name)
