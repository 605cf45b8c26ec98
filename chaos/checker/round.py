"""Runs every check on the records of a round that has ended."""

import time
from collections.abc import Iterator
from pathlib import Path

from chaos import flow_plan
from chaos.checker.checkpoints import check_checkpoints
from chaos.checker.flows import Flows
from chaos.checker.logs import check_logged, logged_jobs
from chaos.checker.profile import check_profile
from chaos.checker.promptness import check_abandoned_slots
from chaos.checker.quotas import check_quotas
from chaos.checker.streams import check_streams
from chaos.records import Record, path_of, read
from chaos.rounds import Result
from chaos.setting import PROFILES
from chaos.stage import Stage


def check_records(stage: Stage, totals: dict[str, dict[str, int]], result: Result) -> None:
    plan, folder, findings = result.plan, Path(stage.setting.folder), result.findings
    records = (record for name in flow_plan.FLOW_PROFILES for record in read(path_of(folder, name)))
    flows = Flows(records, stage.tears, result.findings)
    result.flows, result.steps = flows.flows, flows.steps
    for name in plan.setting.profiles:
        limits = PROFILES[name]
        path = path_of(folder, name)
        of_jobs = {total: count - flows.totals[name][total] for total, count in totals[name].items()}
        tally = check_profile(path, limits, of_jobs, stage.freezes, stage.tears, plan.setting.lease, result.findings)
        jobs, attempts = tally.jobs + flows.totals[name]["submitted"], tally.attempts + flows.attempts[name]
        result.tallies[name] = tally._replace(jobs=jobs, attempts=attempts)
        result.quotas[name] = check_quotas(name, limits, read(path), time.time() - time.monotonic(), result.findings)
    result.dropped = sum(each["results_dropped"] for each in totals.values())
    result.repairs = sum(log.read_bytes().count(b"checked and repaired") for log in folder.glob("worker-*.log"))

    def records_of(profile: str) -> tuple[str, Iterator[Record]]:
        return profile, read(path_of(folder, profile))

    check_streams(*records_of("streams"), any(tear.profile == "streams" for tear in stage.tears), findings)
    check_checkpoints(*records_of("checkpoints"), {job for tear in stage.tears for job in tear.ended}, findings)
    check_abandoned_slots(*records_of("callers"), plan.setting.lease, findings)
    logged = logged_jobs(folder.glob("worker-*.log"))
    check_logged(*records_of("defaults"), logged, stage.deployment.kills, plan.setting.lease, findings)
