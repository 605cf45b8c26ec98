"""The tasks, and the flow that they make."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from uuid import uuid4

import documents
import search_index
from documents import Document
from search_index import Scan

from fleet import Fleet, Step, TaskFailed, group

# Text waits in Redis until its batch is saved. So few batches are under way at once, however large the folder.
BATCH_FILES, BATCH_BYTES, BATCHES_AT_ONCE = 100, documents.MAX_FILE_BYTES, 4

app = Fleet()
# The lease is how long the jobs of a killed worker wait before another worker runs them.
files = app.profile("files", budget=8, lease=5)
# SQLite takes one writer at a time, so the whole fleet gets one.
database = app.profile("database", budget=1, lease=5)


@files.task(timeout=30)
def parse(path: Path, encoding: str) -> Document:
    return documents.read(path, encoding)


@database.task(retries=3)
def save(parsed: list[Document | TaskFailed], paths: list[Path], scan: Scan) -> None:
    """A file on which the parser failed, hung or crashed is recorded as skipped, and the flow goes on."""
    found = [each if isinstance(each, Document) else Document(f"skipped: {each.type}") for each in parsed]
    search_index.save(scan, zip(paths, found, strict=True))


@database.task(retries=3)
def create(scan: Scan) -> None:
    search_index.create(scan.database)


@database.task(retries=3)
def finish(scan: Scan) -> dict[str, int]:
    return search_index.finish(scan)


@files.task
def index_folder(folder: Path, into: Path, encoding: str) -> Step[dict[str, int]]:
    """Only a worker sees what is in the folder. This job goes on as the flow that it returns, and holds no slot."""
    scan = Scan(into, folder, uuid4().hex)
    batches = [
        group((parse.step(path, encoding) for path in paths), return_exceptions=True).then(save, paths, scan)
        for paths in _batches(folder)
    ]
    chains = [
        reduce(lambda chain, batch: chain.then(batch), batches[first::BATCHES_AT_ONCE])
        for first in range(min(BATCHES_AT_ONCE, len(batches)))
    ]
    return create.step(scan).then(group(chains)).then(finish.step(scan))


def _batches(folder: Path) -> Iterator[list[Path]]:
    batch, total = list[Path](), 0
    for path, size in documents.find_files(folder):
        if batch and (len(batch) == BATCH_FILES or total + size > BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(path)
        total += size
    if batch:
        yield batch
