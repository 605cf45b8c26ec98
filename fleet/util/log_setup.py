"""The log of Fleet's own commands, as text or JSON, fitted into whatever logging the app has set up."""

import atexit
import json
import logging
import math
import os
import sys
import time

# Bound before an app can have gevent replace them: a greenlet that waits for a full pipe stops all the others.
from _thread import start_new_thread
from collections.abc import Callable
from datetime import UTC, datetime
from queue import SimpleQueue

from fleet.util.log_events import NO_JOB, log, with_margin
from fleet.util.text import printable

_BACKLOG = 10_000
_FLUSH_SECONDS = 2


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        job = getattr(record, "fleet_job", NO_JOB)
        source = "" if record.name == log.name else f"{record.name}: " if job == NO_JOB else f"{record.name} [{job}]: "
        line = f"{self.formatTime(record)} {record.levelname:<7} {printable(source + record.getMessage())}"
        traceback = self.formatException(record.exc_info) if record.exc_info else _fields(record).get("traceback")
        return f"{line}\n{with_margin(str(traceback))}" if traceback else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": getattr(record, "event", "log"),
            "message": record.getMessage(),
        }
        if (job := getattr(record, "fleet_job", NO_JOB)) != NO_JOB:
            line["job"] = job
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record), default=str)


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return getattr(record, "fields", {}) if record.name == log.name else {}


class _BackgroundHandler(logging.Handler):
    """Calls other handlers on a thread. If one stalled the supervisor, its leases would run out."""

    def __init__(self, handlers: list[logging.Handler]) -> None:
        super().__init__()
        self._handlers = handlers
        self._records: SimpleQueue[logging.LogRecord | None] = SimpleQueue()
        self._finished = False
        start_new_thread(self._pass_on, ())
        atexit.register(self._finish)

    def handle(self, record: logging.LogRecord) -> bool:
        if self._records.qsize() < _BACKLOG:
            self._records.put(record)
        return True

    def _pass_on(self) -> None:
        while record := self._records.get():
            for handler in self._handlers:
                try:
                    if record.levelno >= handler.level:
                        handler.handle(record)
                except Exception:
                    handler.handleError(record)
        self._finished = True

    def _finish(self) -> None:
        self._records.put(None)
        give_up = time.monotonic() + _FLUSH_SECONDS
        while not self._finished and time.monotonic() < give_up:
            time.sleep(0.001)
        if not self._finished:
            # logging.shutdown comes next, and would wait for the lock of the handler that is stuck.
            for handler in self._handlers:
                handler.createLock()


class _LockFreeStream(logging.Handler):
    """Takes no lock, so a process can exit while a write is stuck on a full pipe."""

    def __init__(self, descriptor: int, formatter: logging.Formatter | None) -> None:
        super().__init__()
        self._descriptor = descriptor
        self.setFormatter(formatter)

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            if not (kept := self.filter(record)):
                return False
            record = kept if isinstance(kept, logging.LogRecord) else record
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
            while line:
                line = line[os.write(self._descriptor, line) :]
        except Exception:
            self.handleError(record)
        return True


def _descriptor(handler: logging.Handler) -> int | None:
    """The file descriptor of stdout or stderr, if the handler writes to one of them."""
    stream = getattr(handler, "stream", None)
    return 2 if stream is sys.stderr else 1 if stream is sys.stdout else None


def _formatter(log_format: str) -> logging.Formatter:
    return JsonFormatter() if log_format == "json" else TextFormatter()


def _apply_format(handler: logging.Handler, log_format: str) -> None:
    """A console handler of the app's keeps its format, unless the app chose none or the command asks for JSON."""
    own = handler.formatter
    chose_none = own is None or (type(own) is logging.Formatter and own._fmt == logging.BASIC_FORMAT)
    if _descriptor(handler) and (chose_none or log_format == "json"):
        handler.setFormatter(_formatter(log_format))


def _without_lock(handler: logging.Handler) -> logging.Handler:
    if type(handler) is not logging.StreamHandler or not (descriptor := _descriptor(handler)):
        return handler
    stream = _LockFreeStream(descriptor, handler.formatter)
    stream.level, stream.filters = handler.level, handler.filters
    return stream


def set_up(level: str | None, log_format: str) -> None:
    """Call it after the app is imported. The app's handlers get the records, and Fleet prints those they do not."""
    if level or log.level == logging.NOTSET:
        log.setLevel((level or "info").upper())
    root, printed_from = logging.getLogger(), _printed_from(log)
    if log.propagate and printed_from == math.inf:
        root.handlers.insert(0, _LockFreeStream(2, _formatter(log_format)))
    elif printed_from > log.level:
        log.handlers.insert(0, _fallback(log_format, lambda record: record.levelno < printed_from))
    for logger in (log, root):
        for handler in logger.handlers:
            _apply_format(handler, log_format)
        if logger.handlers:
            logger.handlers = [_BackgroundHandler(list(map(_without_lock, logger.handlers)))]
    # Errors in Fleet's own callbacks are reported there, and dictConfig may have disabled it.
    log.disabled = logging.getLogger("asyncio").disabled = False


def set_up_child(level: str, log_format: str) -> None:
    """Gives the tasks' own loggers the worker's format, unless the app has set logging up itself."""
    loggers = [logging.getLogger(), *logging.getLogger().manager.loggerDict.values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    for handler in handlers:
        _apply_format(handler, log_format)
    log.addHandler(_fallback(log_format, lambda record: record.levelno < _printed_from(log)))
    if not logging.getLogger().handlers:
        logging.basicConfig(level=level.upper(), handlers=[_fallback(log_format, _is_unprinted_app_record)])


def _fallback(log_format: str, wanted: Callable[[logging.LogRecord], bool]) -> logging.Handler:
    handler = _LockFreeStream(2, _formatter(log_format))
    handler.addFilter(wanted)
    return handler


def _is_unprinted_app_record(record: logging.LogRecord) -> bool:
    return record.name != log.name and _printed_from(logging.getLogger(record.name)) == math.inf


def _printed_from(logger: logging.Logger | None) -> float:
    """The lowest level at which a handler of the app's prints this logger's records, or infinity."""
    if logger is None:
        return math.inf
    above = _printed_from(logger.parent if logger.propagate else None)
    return min([above, *(handler.level for handler in logger.handlers if _descriptor(handler))])
