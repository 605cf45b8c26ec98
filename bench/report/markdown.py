"""Tables, paragraphs and rounding."""

import math
import textwrap
from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first columns are text, and the rest are figures. One that is empty in every row is dropped."""
    if not rows:
        return ""
    rule = ["---" if index < text_columns else "---:" for index in range(len(header))]
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return "\n".join(f"| {' | '.join(row[index] for index in kept)} |" for row in [header, rule, *rows])


def paragraph(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)


def rounded(figure: float, places: int, *, up: bool) -> float:
    # Rounding first keeps a float's own error from moving an exact figure by a whole step.
    return float((math.ceil if up else math.floor)(round(figure * 10**places, 9)) / 10**places)
