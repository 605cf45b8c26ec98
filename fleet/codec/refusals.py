"""What to tell the user to do about a value that cannot be serialized."""

import contextlib
from collections.abc import Iterator

from fleet.codec.classes import Classes, full_name, is_supported, lineage
from fleet.errors import DecodeError, EncodeError

_PASS_KEYS = 'pass the primary keys, as in list(rows.values_list("pk", flat=True)), and load the rows in the task'
_PASS_KEY = "pass its primary key, and load the row in the task"

# By the full name of the value's class, or of one of its bases.
_ADVICE = {
    "fleet.api.flows.Step": "a task may return one step, so join several with fleet.group(steps);"
    " to pass a step's value to a task, write step.then(task)",
    "fleet.api.task.Calls": "to run it next, return task.step(...)",
    "fleet.client.job.Job": "to go on as that work, return task.step(...) and do not submit it; to refer to the job,"
    " pass job.id",
    "django.db.models.base.Model": _PASS_KEY,
    "django.db.models.manager.BaseManager": _PASS_KEYS,
    "django.db.models.query.QuerySet": _PASS_KEYS,
    "django.db.models.query.RawQuerySet": "pass the primary keys, and load the rows in the task",
    "django.utils.functional.LazyObject": f"if it stands for a model instance, as request.user does, {_PASS_KEY}",
    "numpy.ndarray": "convert it with numpy.asarray(), or pass its class to app.register() with encode= and decode=",
}


def refusal(cls: type, classes: Classes) -> EncodeError:
    if known := next((name for name in lineage(cls) if name in _ADVICE), None):
        fix = _ADVICE[known]
    elif base := next(filter(classes.converter_of, cls.__mro__), None):
        fix = f"only its base {base.__qualname__} is registered; register it too, or the base with subclasses=True"
    elif is_supported(cls):
        fix = "name it in the task's annotations, or pass it to app.register()"
    else:
        fix = (
            "send plain data instead, such as a list, a dict or bytes,"
            " or pass its class to app.register() with encode= and decode="
        )
    return EncodeError(f"a value of type {full_name(cls)} cannot be serialized; {fix}")


@contextlib.contextmanager
def users_code(kind: type[EncodeError | DecodeError], what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, kind):
            raise
        raise kind(f"{what} raised {type(error).__name__}: {error}") from error
