"""The worker's log: one line an event, as text or JSON."""

import atexit
import contextlib
import json
import logging
import queue
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

from fleet.text import printable

log = logging.getLogger("fleet")

_BACKLOG = 10_000


def event(level: int, name: str, message: str, **fields: object) -> None:
    log.log(level, "%s", message, extra={"event": name, "fields": fields})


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
        return json.dumps(
            line | (getattr(record, "fields", {}) if record.name == log.name else {}), default=str
        )


class _Handoff(QueueHandler):
    """A log that nobody reads must not stall the supervisor, or its leases would run out."""

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            self.queue.put_nowait(record)


def _stderr(log_format: str) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    return handler


def set_up_supervisor(level: str, log_format: str) -> None:
    """Call after the app is imported. Handlers that it set up get the records too."""
    root = logging.getLogger()
    # Ours takes the place of one that only prints, or each line would come twice.
    handlers = [handler for handler in root.handlers if type(handler) is not logging.StreamHandler]
    records: queue.Queue[logging.LogRecord] = queue.Queue(_BACKLOG)
    listener = QueueListener(records, _stderr(log_format), *handlers, respect_handler_level=True)
    root.handlers = [_Handoff(records)]
    log.setLevel(level.upper())
    listener.start()
    atexit.register(_flush, records)


def _flush(records: "queue.Queue[logging.LogRecord]") -> None:
    with records.all_tasks_done:
        records.all_tasks_done.wait_for(lambda: not records.unfinished_tasks, timeout=2)


def set_up_child(level: str, log_format: str) -> None:
    """Gives the tasks' own loggers the worker's format, unless the app has set logging up itself."""
    logging.basicConfig(level=level.upper(), handlers=[_stderr(log_format)])
