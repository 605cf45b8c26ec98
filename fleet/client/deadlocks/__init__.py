"""Ends a wait that could never end, because the slots that it needs are held by code that waits too.

waits.py           a wait that is under way, and the leases that it keeps from ending
asyncio_tasks.py   whether coroutines do nothing but wait
obstacles.py       the leases that hold back the jobs which are waited for
search.py          the search through all processes' waits, in Redis
monitor.py         does all that once a second, and raises the error
"""
