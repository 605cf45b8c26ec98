"""A program that a job starts. It records under the job's token, so it counts if it outlives the job's slot."""

import sys
import time

from chaos.records import Kind
from chaos.setting import Setting


def main() -> None:
    token, end = int(sys.argv[1]), time.monotonic() + float(sys.argv[2])
    journal = Setting.inherited().journal("processes")
    while time.monotonic() < end:
        journal.note(Kind.ALIVE, token=token)
        time.sleep(0.025)


if __name__ == "__main__":
    main()
