"""Numbers as people read them."""

from fleet.util.text import many


def size(bytes_: int) -> str:
    if bytes_ < 1_000:
        return many(bytes_, "byte")
    return f"{bytes_ / 1e3:.1f} kB" if bytes_ < 1_000_000 else f"{bytes_ / 1e6:.1f} MB"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
