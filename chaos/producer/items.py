"""Adds items to a key's windows."""

import asyncio

from chaos import records
from chaos.producer.loops import Loops
from chaos.records import Kind
from chaos.workload.basic import in_window, item_of
from chaos.workload.common import journals
from fleet import Unavailable


async def add_items(loops: Loops, key: int) -> None:
    """A key's items are 0, 1, 2 and so on. Their ids make it safe to offer them until they are accepted.

    It goes on from what has been added already, as by the release before an upgrade.
    """
    journal, doubtful = journals["windows"], False
    earlier = (each.number for each in records.read(journal.path) if each.kind == Kind.ADDED and each.key == key)
    added = max(earlier, default=0)
    while doubtful or not loops.stopping:
        items = list(range(added, added + 1 + added % 5))
        try:
            await in_window.aio.add_many(key, list(map(item_of, items)), ids=items)
        except Unavailable:
            doubtful = True
        else:
            added, doubtful = added + len(items), False
            journal.note(Kind.ADDED, key=key, number=added)
        await asyncio.sleep(0.25)
