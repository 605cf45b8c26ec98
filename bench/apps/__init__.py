"""One module for each library, as its user would write it. The producer and the worker both import it.

Each has `submit(numbers)`, which queues a job for each number, one call at a time. One whose library
has a batch call also has `submit_many(numbers)`. Redis is at $BENCH_URL, and work.py has the tasks.
"""
