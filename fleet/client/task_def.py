"""Where a job is sent: turns calls into payloads, and options into terms."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from fleet.codec import Classes, Codec
from fleet.errors import BadArguments, ConfigError, EncodeError
from fleet.model import job_options
from fleet.model.settings import TaskSettings
from fleet.model.signatures import Signatures
from fleet.store import jobs
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.api.app import Fleet


class NewJob(NamedTuple):
    payload: bytes
    key: str


class TaskDef:
    """One task of one profile. Without `function`, only its name is known here."""

    def __init__(
        self, app: "Fleet", profile: str, settings: TaskSettings, function: Callable[..., Any] | None = None
    ) -> None:
        self.app = app
        self.backend = app.backend
        self.profile = profile
        self.task = settings.name
        self.settings = settings
        self.check_call: Callable[..., object] | None = None
        self._function = function
        self._signatures = Signatures(function)
        self._fitting_shapes: set[tuple[object, ...]] = set()

    @property
    def keys(self) -> Keys:
        return (self.backend.keys if self._function else self.backend.other_keys)(self.profile)

    @cached_property
    def codec(self) -> Codec:
        """Made on first use, when the classes that annotations name have been defined."""
        classes = Classes(self.app.classes)
        if self._function:
            classes.add_annotations(self._function)
        return Codec(classes, self.app.max_payload)

    def check_fit(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        shape = (len(args), *kwargs)
        if shape not in self._fitting_shapes:
            if misfit := self._signatures.misfit(args, kwargs):
                raise BadArguments(f"{self.task}{misfit}")
            if len(self._fitting_shapes) < 64:
                self._fitting_shapes.add(shape)

    def pack(self, args: Sequence[object], kwargs: Mapping[str, object], options: Mapping[str, Any]) -> NewJob:
        self.check_fit(args, kwargs)
        if self.check_call:
            self.check_call(*args, **kwargs)
        key = options.get("key", "")
        if not key and self.settings.key and (found := self.settings.key(*args, **kwargs)) is not None:
            key = job_options.label(f"the key of task {self.task!r}", found)
        return NewJob(self.codec.encode_call(args, kwargs, self._describe), key)

    def pack_many(self, calls: Iterable[tuple[object, ...]], options: Mapping[str, Any]) -> list[NewJob]:
        if "unique" in options:
            raise ConfigError("unique= names one job, so it does not go with submit_many")
        new_jobs: list[NewJob] = []
        try:
            for args in calls:
                if not isinstance(args, tuple):
                    raise BadArguments(f"give a tuple of arguments, such as (x,), not a {type(args).__name__}")
                new_jobs.append(self.pack(args, {}, options))
        except (BadArguments, EncodeError, ConfigError) as error:
            raise type(error)(f"item {len(new_jobs)}: {error}. Nothing was submitted.") from None
        return new_jobs

    def deadline(self, options: Mapping[str, Any]) -> float | None:
        return options.get("deadline", self.settings.deadline)  # type: ignore[no-any-return]

    def terms(self, options: Mapping[str, Any]) -> dict[str, object]:
        """As lua/lib/intake.lua takes them. Most jobs have none."""
        written: dict[str, object] = {}
        if deadline := self.deadline(options):
            written["deadline"] = round(deadline * 1000)
        if not options and not written:
            return written
        if self.settings.keep_result > jobs.DEFAULT_KEEP_SECONDS:
            written["keep"] = str(round(self.settings.keep_result * 1000))
        if "delay" in options:
            written["delay"] = round(max(0, options["delay"]) * 1000)
        if "domain" in options:
            written["domains"] = options["domain"]
        if "unique" in options:
            written["unique"] = hashlib.blake2b(f"{self.task} {options['unique']}".encode(), digest_size=16).hexdigest()
        return written | {name: options[name] for name in ("priority", "at") if name in options}

    def _describe(self, at: int | str | None) -> str:
        if at is None:
            return f"the arguments of {self.task}"
        if isinstance(at, int):
            names = self._signatures.positional
            at = names[at] if at < len(names) else at + 1
        return f"argument {at!r} of {self.task}"
