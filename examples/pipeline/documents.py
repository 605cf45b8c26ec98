"""Finds the files in a folder, and gets the text out of each. Nothing here knows of Fleet."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

MAX_FILE_BYTES = 4_000_000
INDEXED = "indexed"

# By byte order mark, the encodings whose text has NUL bytes. In any other file, one of those means that it is binary.
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# As in <meta charset="koi8-r">, <?xml encoding="koi8-r"?> and "# coding: koi8-r".
_DECLARATION = re.compile(rb"""(?:<meta[^>]*charset|<\?xml[^>]*encoding|#.*coding)\s*[:=]\s*["']?([\w-]+)""", re.I)
# A terminal's colours, as in a saved log. Their last letters would become part of the next word.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# These tags can stand inside a word. Any other ends one.
_INLINE_TAGS = {"a", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u", "wbr"}


@dataclass
class Document:
    # INDEXED, or else what the user should know about the file.
    outcome: str
    text: str = ""


def find_files(folder: Path) -> Iterator[tuple[Path, int]]:
    """Gives each path with its size. It leaves out hidden names, and does not follow links to folders."""
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            yield path, os.path.getsize(path) if os.path.isfile(path) else 0
    # A folder that cannot be listed goes on as a file, so that it is reported as unreadable.
    yield from ((Path(error.filename), 0) for error in errors)


def read(path: Path, other_encoding: str) -> Document:
    """`other_encoding` is for a file that is not Unicode and does not say what it is."""
    try:
        # Opening a named pipe would block.
        if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            return Document("skipped: not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return Document(f"skipped: {error.strerror}")
    wide = _WIDE.get(data[:4]) or _WIDE.get(data[:2])
    if b"\0" in data and not wide:
        return Document("skipped: binary")
    if len(data) > MAX_FILE_BYTES:
        return Document(f"skipped: over {MAX_FILE_BYTES // 1_000_000} MB")
    document = Document(INDEXED, data.decode(wide, "replace")) if wide else _decode(data, other_encoding)
    # Some codecs can give half of a surrogate pair, which SQLite refuses.
    document.text = document.text.encode(errors="replace").decode()
    document.text = _COLOUR.sub("", document.text)
    if path.suffix.lower() in (".html", ".htm", ".xhtml"):
        document.text = _Page(document.text).text()
    return document if document.text.strip() else Document("skipped: no text")


def _decode(data: bytes, other_encoding: str) -> Document:
    declared = [name.decode() for name in _DECLARATION.findall(data[:1024])]
    for encoding in ("utf-8-sig", *declared):
        try:
            return Document(INDEXED, data.decode(encoding))
        except (UnicodeError, LookupError):
            continue
    return Document(f"{INDEXED} as {other_encoding}, which is a guess", data.decode(other_encoding, "replace"))


class _Page(HTMLParser):
    """The text that a browser would show."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._is_code = False
        self.feed(html)
        self.close()

    def text(self) -> str:
        return "".join(self._parts)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self._is_code = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False
        if tag not in _INLINE_TAGS:
            self._parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._is_code:
            self._parts.append(data)
