"""Fleet's log records. Each has an event name and fields, besides its sentence."""

import logging

from fleet.util.text import printable

log = logging.getLogger("fleet")
# The `fleet_job` of a log record that belongs to no job.
NO_JOB = "-"


def event(level: int, name: str, message: str, **fields: object) -> None:
    # By default, dictConfig and fileConfig disable every logger that they do not name. That must not silence Fleet.
    log.disabled = False
    log.log(level, "%s", printable(message), extra={"event": name, "fields": fields})


def with_margin(traceback: str) -> str:
    """Puts a margin before each line, so that users' text in it cannot pass for a log line or act on a terminal."""
    return "\n".join(f"  | {printable(line)}" for line in traceback.rstrip().split("\n"))


def _add_standard_attributes(record: logging.LogRecord) -> bool:
    """Puts the traceback and the job where an app's own formatter finds them."""
    fields = getattr(record, "fields", {})
    if fields.get("traceback"):
        record.exc_text = with_margin(fields["traceback"])
    if "job" in fields:
        record.fleet_job = fields["job"]
    return True


log.addFilter(_add_standard_attributes)
