"""Reads the outcomes of the jobs that the producer of release 0.1 has submitted."""

import asyncio

from chaos.producer.loops import Loops
from chaos.producer.reading import record_outcome
from chaos.workload.common import setting
from chaos.workload.everything import app


async def read_outcomes(loops: Loops) -> None:
    with setting.old_jobs_file.open() as file:
        while (lines := file.readlines()) or not loops.stopping:
            for profile, number, job_id in map(str.split, lines):
                loops.spawn(record_outcome(profile, int(number), app.job(job_id)))
            await asyncio.sleep(0.5)
