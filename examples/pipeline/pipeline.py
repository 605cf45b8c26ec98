"""Indexes a folder on Fleet's workers, and searches the index."""

import argparse
import hashlib
import signal
import sqlite3
import sys
from pathlib import Path

import search_index
from indexing import app, index_folder

from fleet import FleetError, Job, ResultTimeout

EXPLAIN_AFTER_SECONDS = 5


def start(folder: Path, database: Path, encoding: str) -> Job[dict[str, int]]:
    """The id comes from the paths, so the same command gets the same job for as long as that has not finished."""
    task = index_folder.options(id=hashlib.sha256(bytes(folder) + b"\0" + bytes(database)).hexdigest()[:16])
    job = task.submit(folder, database, encoding)
    state = job.status()
    if state == "failed":
        # It goes on from the step that failed.
        job.retry()
    elif state in ("succeeded", "cancelled"):
        job.forget()
        job = task.submit(folder, database, encoding)
    return job


def follow(job: Job[dict[str, int]]) -> dict[str, int]:
    print(f"job {job.id}", file=sys.stderr)
    shown, quiet_seconds = "", 0
    while True:
        try:
            return job.result(timeout=1)
        except ResultTimeout:
            info = job.info()
            line = f"{info.progress.done:,.0f} of {info.progress.total:,.0f} steps" if info.progress else info.state
            quiet_seconds = quiet_seconds + 1 if line == shown else 0
            if line != shown:
                print(shown := line, file=sys.stderr)
            elif quiet_seconds == EXPLAIN_AFTER_SECONDS:
                # This says what holds the steps up, such as that no worker is running.
                print(app.narrate(), file=sys.stderr)


def show(files: list[tuple[str, str]]) -> None:
    """One line for each. No name or text can send the terminal a control character."""
    # End quietly in a pipe to `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for path, text in files:
        print("".join(each if each.isprintable() else "?" for each in f"{path}: {' '.join(text.split())}"))


def text_encoding(name: str) -> str:
    try:
        b"a".decode(name, "replace")
    except LookupError as error:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from error
    return name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", type=Path, default=Path("index.db"), help="default: index.db")
    commands = parser.add_subparsers(dest="command", required=True)
    index = commands.add_parser("index", help="index a folder, or follow the job that is doing so")
    index.add_argument("folder", type=Path)
    index.add_argument("--encoding", type=text_encoding, default="cp1252", help="of files that are not Unicode")
    search = commands.add_parser("search", help="list the best files that have all these words or phrases")
    search.add_argument("words", nargs="+")
    search.add_argument("--limit", type=int, default=10)
    commands.add_parser("problems", help="list the files that were skipped, or whose encoding is a guess")
    options = parser.parse_args()

    database = options.database.resolve()
    if options.command == "index":
        for folder in (options.folder, database.parent):
            if not folder.is_dir():
                parser.error(f"{folder} is not a folder")
        for outcome, count in follow(start(options.folder.resolve(), database, options.encoding)).items():
            print(f"{count:7,} {outcome}")
    elif not database.is_file():
        parser.error(f"there is no index at {database}; run the index command first")
    elif options.command == "search":
        show(search_index.search(database, options.words, options.limit))
    else:
        show(search_index.problems(database))


if __name__ == "__main__":
    try:
        main()
    except (FleetError, sqlite3.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nThe workers go on. Run the same command again to follow them.")
