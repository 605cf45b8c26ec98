"""The full-text index, in SQLite. Nothing here knows of Fleet. Paths are stored as bytes, since not all are UTF-8."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from documents import INDEXED, Document

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, folder BLOB, scan TEXT, outcome TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5(text, tokenize = 'unicode61 remove_diacritics 2');
"""


@dataclass
class Scan:
    """One pass over a folder."""

    database: Path
    folder: Path
    id: str


@contextmanager
def _transaction(database: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(database)) as connection, connection:
        yield connection


def create(database: Path) -> None:
    with _transaction(database) as connection:
        connection.executescript(_SCHEMA)


def save(scan: Scan, documents: Iterable[tuple[Path, Document]]) -> None:
    """A file replaces its own rows, so saving it twice does no harm."""
    with _transaction(scan.database) as connection:
        for path, document in documents:
            [(row,)] = connection.execute(
                "INSERT INTO files (path, folder, scan, outcome) VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE"
                " SET folder = excluded.folder, scan = excluded.scan, outcome = excluded.outcome RETURNING id",
                (bytes(path), bytes(scan.folder), scan.id, document.outcome),
            )
            connection.execute("INSERT OR REPLACE INTO texts (rowid, text) VALUES (?, ?)", (row, document.text))


def finish(scan: Scan) -> dict[str, int]:
    """Drops the files that this scan did not find, and counts the others by outcome."""
    gone, values = "FROM files WHERE folder = ? AND scan != ?", (bytes(scan.folder), scan.id)
    with _transaction(scan.database) as connection:
        connection.execute(f"DELETE FROM texts WHERE rowid IN (SELECT id {gone})", values)
        connection.execute(f"DELETE {gone}", values)
        counts = "SELECT outcome, count(*) FROM files WHERE scan = ? GROUP BY outcome ORDER BY outcome"
        return dict(connection.execute(counts, (scan.id,)))


def search(database: Path, phrases: Iterable[str], limit: int) -> list[tuple[str, str]]:
    """The best files that have all the phrases, each with an excerpt."""
    # In quotes, nothing that the user types is taken for an operator.
    query = " ".join('"' + phrase.replace('"', '""') + '"' for phrase in phrases)
    return _files(
        database,
        "SELECT path, snippet(texts, 0, '[', ']', '...', 12) FROM texts JOIN files ON id = texts.rowid"
        " WHERE texts MATCH ? ORDER BY rank LIMIT ?",
        (query, limit),
    )


def problems(database: Path) -> list[tuple[str, str]]:
    return _files(database, "SELECT path, outcome FROM files WHERE outcome != ? ORDER BY path", (INDEXED,))


def _files(database: Path, sql: str, values: tuple[object, ...]) -> list[tuple[str, str]]:
    with _transaction(database) as connection:
        return [(os.fsdecode(path), text) for path, text in connection.execute(sql, values)]
