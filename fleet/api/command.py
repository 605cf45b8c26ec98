"""External programs as tasks: an argument list with placeholders in it, run with no shell."""

import contextlib
import inspect
import os
import re
import selectors
import subprocess
from collections.abc import Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from fleet.errors import BadArguments, CommandFailed, ConfigError, Stopped
from fleet.executor.child.job_programs import kill_with_descendants
from fleet.model.current import current_job
from fleet.model.records import CommandResult
from fleet.util import checks

DEFAULT_MAX_OUTPUT = 64 * 1024
# A terminal sends Ctrl-C to the program too, which has this long to act on it.
_CTRL_C_SECONDS = 0.25
_CHECK_SECONDS = 0.1

# `{name}` is a placeholder, `{{name}}` stands for that text itself, and other braces are left as they are.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_]\w*)\}\}|\{([A-Za-z_]\w*)\}")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}


def _placeholders(word: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(word) if match[2]]


def _runs_on(process: "subprocess.Popen[bytes]") -> bool:
    """A job in its caller is only told to stop, and no executor kills its programs. So this does."""
    if process.poll() is None and (job := current_job()) and job.in_caller and job.stop_reason:
        kill_with_descendants(lambda: [process.pid])
    return process.poll() is None


class ExternalCommand:
    """The function of a task that `profile.command()` declares."""

    def __init__(self, name: str, argv: Sequence[str], max_output: int, check: bool) -> None:
        owner = f"command {name!r}"
        if isinstance(argv, str) or not argv or not all(isinstance(word, str | PurePath) for word in argv):
            raise ConfigError(f'{owner} takes a list of words, as in ["convert", "{{src}}", "{{dst}}"]')
        self.__name__ = name
        self.argv = [str(word) for word in argv]
        self._max_output = checks.count(f"{owner}: max_output", max_output, 0)
        self._check = check
        if _placeholders(self.argv[0]):
            raise ConfigError(f"{owner}: the program itself cannot be an argument")
        for program, flag, script in zip(self.argv, self.argv[1:], self.argv[2:], strict=False):
            if os.path.basename(program) in _SHELLS and re.fullmatch(r"-\w*c", flag) and _placeholders(script):
                raise ConfigError(f'{owner}: a shell would run that argument; pass it after the script, as "$1"')
        names = dict.fromkeys(each for word in self.argv for each in _placeholders(word))
        try:
            parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
        except ValueError as error:
            raise ConfigError(f"{owner}: {error}") from None
        self.__signature__ = inspect.Signature(parameters)

    def fill(self, /, *args: Any, **kwargs: Any) -> list[str]:
        """The argument list for one call. Raises BadArguments for a value that the program could misread."""
        values = self.__signature__.bind(*args, **kwargs).arguments
        filled: list[str] = []
        options_ended = False
        for word in self.argv:
            text = _PLACEHOLDER.sub(lambda match: self._text(match[2], values) if match[2] else f"{{{match[1]}}}", word)
            if text.startswith("-") and not word.startswith("-") and not options_ended:
                raise BadArguments(
                    f"{self.__name__}: {text[:60]!r} would be read as an option; write a file as ./{text[:60]},"
                    ' or put "--" before it in the command'
                )
            if (
                word.startswith("-")
                and _placeholders(word)
                and not word.partition("{")[0].strip("-")
                and not options_ended
            ):
                raise BadArguments(f"{self.__name__}: in {word!r} the argument would choose the option")
            options_ended = options_ended or word == "--"
            filled.append(text)
        return filled

    def _text(self, name: str, values: dict[str, Any]) -> str:
        value = values[name]
        if not isinstance(value, str | int | float | Decimal | UUID | PurePath) or "\0" in str(value):
            raise BadArguments(f"argument {name!r} of {self.__name__} must be text with no NUL, a number or a path")
        # Path drops a leading "./", so it is put back here.
        return f"./{value}" if isinstance(value, PurePath) and str(value).startswith("-") else str(value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> CommandResult:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            self.fill(*args, **kwargs), stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        ) as process:
            try:
                out, err, truncated = self._read(process)
                while _runs_on(process):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_CHECK_SECONDS)
            except KeyboardInterrupt as error:
                if not isinstance(error, Stopped):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_CTRL_C_SECONDS)
                raise
            finally:
                # Left alone, Popen waits for the program to end, or after Ctrl-C lets it outlive its slot.
                if process.poll() is None:
                    kill_with_descendants(lambda: [process.pid])
                    process.wait()
        result = CommandResult(
            process.returncode, out.decode(errors="replace"), err.decode(errors="replace"), truncated
        )
        if self._check and result.exit_code:
            raise CommandFailed(f"{self.argv[0]} exited with code {result.exit_code}: {result.stderr[-1000:].strip()}")
        return result

    def _read(self, process: "subprocess.Popen[bytes]") -> tuple[bytearray, bytearray, bool]:
        """Keeps the start of the output and the end of the errors, where the cause usually is."""
        out, err, truncated = bytearray(), bytearray(), False
        with selectors.DefaultSelector() as pipes:
            for pipe, kept in ((process.stdout, out), (process.stderr, err)):
                assert pipe
                pipes.register(pipe, selectors.EVENT_READ, kept)
            # A process that the command started may hold the pipes open after the command has exited.
            while pipes.get_map():
                ready = pipes.select(_CHECK_SECONDS)
                if not (_runs_on(process) or ready):
                    break
                for key, _ in ready:
                    if not (data := os.read(key.fd, 64 * 1024)):
                        pipes.unregister(key.fileobj)
                    key.data.extend(data)
                truncated = truncated or max(len(out), len(err)) > self._max_output
                del out[self._max_output :], err[: max(0, len(err) - self._max_output)]
        return out, err, truncated
