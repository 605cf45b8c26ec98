"""`result(reraise=...)`: the task's own exception, in the caller."""

import asyncio
import dataclasses
import errno
import json
import sys

import pytest

from fleet import ConfigError, TaskFailed, TaskTimeout
from fleet.executor import reraising
from fleet.model.records import ErrorInfo


class QuotaExceeded(Exception):
    def __init__(self, tenant, *, retry_after):
        super().__init__(f"{tenant} is over its quota")
        self.tenant, self.retry_after = tenant, retry_after


class DailyQuotaExceeded(QuotaExceeded):
    pass


class Elsewhere:
    class QuotaExceeded(Exception):
        pass


@dataclasses.dataclass(slots=True)
class InSlots(Exception):
    code: int


class NeedsInit(Exception):
    def __init__(self, text):
        self.all = [self]

    def __str__(self):
        return f"{len(self.all)} error"


class NeedsReply(Exception):
    def __init__(self, *, reply):
        self.reply = reply

    def __str__(self):
        return repr(self.reply)


def quota(kind=QuotaExceeded):
    return kind("acme", retry_after=(30, "s"))


@pytest.fixture
def failing(harness):
    """Gives a job whose task raises the error."""
    profile = harness.app.profile("main", budget=1)

    def submit(error, **options):
        def fail():
            raise error

        return profile.task(name=f"fail{id(error)}", **options)(fail).submit()

    return submit


def raised(job, reraise):
    with pytest.raises(Exception) as caught:
        job.result(reraise=reraise)
    return caught.value


@pytest.mark.compat
@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (quota(), ["tenant", "retry_after"]),
        (ValueError(), []),
        (KeyError("a"), []),
        (ValueError(b"a", 1.5, "\udcff"), []),
        (FileNotFoundError(errno.ENOENT, "gone", "a.txt"), ["errno", "filename"]),
        (ImportError("no", name="a"), ["name"]),
        (json.JSONDecodeError("bad", "{", 1), ["pos", "doc"]),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), ["object"]),
        (InSlots(7), ["code"]),
        (NeedsInit("a"), []),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_named_class_comes_back_with_its_arguments_and_attributes(failing, error, attributes):
    job = failing(error)
    back = raised(job, [type(error)])
    assert (type(back), back.args, str(back)) == (type(error), error.args, str(error))
    assert [getattr(back, name) for name in attributes] == [getattr(error, name) for name in attributes]
    assert (type(back.__cause__), back.__cause__.job_id) == (TaskFailed, job.id)
    assert "in fail\n" in back.__cause__.traceback


def test_only_a_class_that_the_caller_names_is_raised(failing):
    job = failing(quota(DailyQuotaExceeded))
    for named, kind in [
        ([], TaskFailed),
        ([KeyError, Elsewhere.QuotaExceeded], TaskFailed),
        ([type("QuotaExceeded", (Exception,), {"__module__": "other"})], TaskFailed),
        (QuotaExceeded, QuotaExceeded),
        ([Exception, QuotaExceeded], QuotaExceeded),
        ((QuotaExceeded, DailyQuotaExceeded), DailyQuotaExceeded),
    ]:
        assert type(raised(job, named)) is kind
    assert type(raised(failing(quota()), [DailyQuotaExceeded])) is TaskFailed


@pytest.mark.parametrize("named", ["ValueError", [ValueError()], [SystemExit], [ExceptionGroup], None])
def test_what_cannot_be_raised_again_is_refused(failing, named):
    with pytest.raises(ConfigError, match="reraise takes"):
        failing(ValueError()).result(reraise=named)


def test_the_error_that_stands_for_a_group_is_raised(failing):
    back = raised(failing(ExceptionGroup("both", [quota(), KeyError()])), [KeyError, QuotaExceeded])
    assert (type(back), back.args) == (QuotaExceeded, quota().args)
    assert "KeyError" in back.__cause__.traceback


def test_a_fallback_still_runs(failing):
    assert failing(quota(), fallback=lambda: "cached").result(reraise=[QuotaExceeded]) == "cached"
    second = raised(failing(quota(), fallback=lambda: 1 / 0), [QuotaExceeded])
    assert (type(second), type(second.__cause__)) == (ZeroDivisionError, QuotaExceeded)


def test_fleets_own_errors_are_not_taken_for_the_tasks(harness):
    job = harness.app.profile("main", budget=1).task(name="bad")(lambda: object()).submit()
    assert type(raised(job, [ValueError, Exception])) is TaskFailed


def test_an_exception_that_cannot_be_made_stays_a_task_failed_that_says_why(failing):
    back = raised(failing(NeedsReply(reply=object())), [NeedsReply])
    assert type(back) is TaskFailed
    assert "No NeedsReply could be made" in back.__notes__[-1]


def test_little_is_stored_and_none_of_it_is_shown(failing):
    error = quota()
    vars(error).update(
        {f"part{at}": "x" * 1000 for at in range(100)}, body=b"x" * 10**7, socket=object(), key="hunter2"
    )
    job = failing(error)
    back, info = raised(job, [QuotaExceeded]), job.info()
    assert (back.retry_after, back.key, hasattr(back, "body"), hasattr(back, "socket")) == ((30, "s"), "hunter2", 0, 0)
    assert len(json.dumps(info.error.exception)) < 1.5 * reraising.MAX_BYTES
    assert info.error == ErrorInfo(**dataclasses.asdict(info.error))
    assert list(dataclasses.asdict(info.error)) == ["type", "message", "traceback"]
    long = raised(failing(ValueError("x" * 10**6)), [ValueError])
    assert long.args == (long.__cause__.message,)
    assert raised(failing(ValueError(range(3), 1)), [ValueError]).args == ("range(0, 3)", 1)


def test_an_outcome_that_has_only_text_is_a_task_failed(failing, monkeypatch):
    """Release 0.1 stored these three fields."""
    monkeypatch.setattr(ErrorInfo, "to_bytes", lambda info: json.dumps(dataclasses.asdict(info)).encode())
    assert type(raised(failing(quota()), [QuotaExceeded])) is TaskFailed


def test_with_a_real_worker(project):
    (project.folder / "only_on_the_worker.py").write_text("class Gone(LookupError): pass")
    tasks = project.load("""
        import enum

        main = app.profile("main", budget=4)

        @app.register
        class Plan(enum.Enum):
            FREE = 1

        class QuotaExceeded(Exception):
            def __init__(self, *, plan):
                self.plan = plan

        @main.task(retries=1, backoff=0.001)
        def over():
            raise QuotaExceeded(plan=Plan.FREE)

        @main.task
        def gone():
            from only_on_the_worker import Gone
            raise Gone("a")

        @main.task(timeout=0.05)
        def slow():
            hold()

        if __name__ == "__main__":
            try:
                over.submit().result(30, reraise=[QuotaExceeded])
            except QuotaExceeded:
                print("caught")
    """)
    project.worker()
    over, gone, slow = tasks.over.submit(), tasks.gone.submit(), tasks.slow.submit()
    with pytest.raises(tasks.QuotaExceeded) as caught:
        asyncio.run(tasks.app.job(over.id).aio.result(30, reraise=[tasks.QuotaExceeded]))
    assert caught.value.__cause__.job_id == over.id
    assert caught.value.plan is tasks.Plan.FREE
    assert repr(raised(gone, [LookupError])) == "LookupError('a')"
    assert "only_on_the_worker" not in sys.modules
    assert type(raised(slow, [TimeoutError])) is TaskTimeout
    assert list(json.loads(project.fleet("jobs", "show", over.id, "--json"))["error"]) == [
        "type",
        "message",
        "traceback",
    ]
    assert project.run("python", "tasks.py").stdout == "caught\n"
