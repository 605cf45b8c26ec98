"""A sample app, and a producer that submits a job to it every second until it is stopped.

    fleet-worker primes:app &
    python primes.py

docker-compose.yml runs both.
"""

import contextlib
import math
import random
import signal
import time

from fleet import Fleet, QueueFull, Unavailable

app = Fleet()
maths = app.profile("maths", budget=4, max_queue=1000)


@maths.task(timeout=60, keep_result=600)
def count_primes(below: int) -> int:
    return sum(all(number % divisor for divisor in range(2, math.isqrt(number) + 1)) for number in range(2, below))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    while True:
        try:
            print(f"submitted {count_primes.submit(random.randrange(10_000, 100_000)).id}", flush=True)
        except (QueueFull, Unavailable) as error:
            print(f"not submitted: {error}", flush=True)
        time.sleep(1)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
