"""Fleet's log records. Each has an event name and fields, besides its sentence."""

import logging

log = logging.getLogger("fleet")


def event(level: int, name: str, message: str, **fields: object) -> None:
    log.log(level, "%s", message, extra={"event": name, "fields": fields})
