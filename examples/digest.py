"""Writes one digest for each user's burst of comments, exactly once, to SQLite.

    python digest.py

It needs Redis, runs its own worker, and leaves digests.db in the current folder.
"""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

from fleet import Fleet, Window, Worker, receipts

app = Fleet()
mail = app.profile("digests", budget=2)


@dataclass
class Comment:
    author: str
    text: str


@mail.window(max_items=10, quiet=1, max_wait=60)
def digest(window: Window[Comment]) -> str:
    def write() -> str:
        text = "; ".join(f"{comment.author}: {comment.text}" for comment in window.items)
        database.execute("INSERT INTO digests VALUES (?, ?)", (window.key, text))
        return text

    # If the worker dies just after this commits, the window runs again and finds its receipt.
    with closing(sqlite3.connect("digests.db")) as database, database:
        return receipts.once(database, write, window)


def main() -> None:
    with closing(sqlite3.connect("digests.db")) as database, database:
        receipts.setup(database)
        database.execute("CREATE TABLE IF NOT EXISTS digests (user TEXT, text TEXT)")

    digest.add("user-1", Comment("user-2", "looks good"), id="c1")
    digest.add("user-1", Comment("user-3", "one typo"), id="c2")
    digest.add("user-1", Comment("user-3", "one typo"), id="c2")  # delivered twice, kept once
    digest.add("user-2", Comment("user-1", "thanks"), id="c3")

    with Worker(app) as worker:
        worker.start(mail)
        while (metrics := app.metrics()["digests"]).items or metrics.queued or metrics.in_flight:
            time.sleep(0.1)

    with closing(sqlite3.connect("digests.db")) as database:
        for user, text in database.execute("SELECT * FROM digests ORDER BY user"):
            print(f"to {user}: {text}")


if __name__ == "__main__":
    main()
