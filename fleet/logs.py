"""The log of Fleet's own commands: one line an event, as text or JSON."""

import atexit
import contextlib
import json
import logging
import os
import queue
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

from fleet.events import log
from fleet.text import printable

_BACKLOG = 10_000


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name == log.name else f"{record.name}: "
        line = f"{self.formatTime(record)} {record.levelname:<7} {source}{printable(record.getMessage())}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": getattr(record, "event", "log"),
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | (getattr(record, "fields", {}) if record.name == log.name else {}), default=str)


class _Handoff(QueueHandler):
    """A log that nobody reads must not stall the supervisor, or its leases would run out."""

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            self.queue.put_nowait(record)


class _Stderr(logging.Handler):
    """Takes no lock, so a process can exit while a write is stuck on a full pipe."""

    def __init__(self, log_format: str) -> None:
        super().__init__()
        self.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
            while line:
                line = line[os.write(2, line) :]
        except Exception:
            self.handleError(record)
        return True


def set_up(level: str, log_format: str) -> None:
    """Call after the app is imported. Handlers that it set up get the records too."""
    root = logging.getLogger()
    # Ours takes the place of one that only prints, or each line would come twice.
    handlers = [handler for handler in root.handlers if type(handler) is not logging.StreamHandler]
    records: queue.Queue[logging.LogRecord] = queue.Queue(_BACKLOG)
    listener = QueueListener(records, _Stderr(log_format), *handlers, respect_handler_level=True)
    root.handlers = [_Handoff(records)]
    log.setLevel(level.upper())
    listener.start()
    atexit.register(_flush, records)


def _flush(records: "queue.Queue[logging.LogRecord]") -> None:
    with records.all_tasks_done:
        records.all_tasks_done.wait_for(lambda: not records.unfinished_tasks, timeout=2)


def set_up_child(level: str, log_format: str) -> None:
    """Gives the tasks' own loggers the worker's format, unless the app has set logging up itself."""
    logging.basicConfig(level=level.upper(), handlers=[_Stderr(log_format)])
