"""Text for people to read."""

PREVIEW_LENGTH = 2000


def printable(text: str) -> str:
    """The text on one line, with control characters written as escapes.

    That keeps users' text from acting on a terminal or forging a line in a log.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def preview(value: object) -> str:
    """The start of a job's argument or result, on one line."""
    try:
        text = repr(value)
    except ValueError:
        return "<holds a number too long to show>"
    except RecursionError:
        return "<is nested too deep to show>"
    return printable(text[:PREVIEW_LENGTH]) + ("…" if len(text) > PREVIEW_LENGTH else "")


def many(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
