"""The command line of scripts/chaos."""

import argparse
import itertools
import math
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from random import Random

from chaos import clocks, mixes, processes, report, sabotage
from chaos.errors import ChaosError
from chaos.faults.schedule import NAMES
from chaos.flow_plan import FLOW_PROFILES
from chaos.network.choice import choose_network
from chaos.nodes import server_program
from chaos.releases import ROOT
from chaos.rounds import Plan, Result
from chaos.run import TOPOLOGIES, run
from chaos.setting import OLD_PROFILES, PROFILES, Setting
from chaos.stage import Abandoned


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0")
    return number


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Runs Fleet through real faults, and checks its promises. It plays every fault at least once.",
        epilog=f"Exits with 1 on a violation, and 2 if the run could not be completed. Faults: {', '.join(NAMES)}.",
    )
    add = parser.add_argument
    add("--topology", nargs="+", choices=TOPOLOGIES, help="default: all; standalone for --soak and --break")
    add("--server", nargs="+", metavar="PROGRAM", help="default: $FLEET_TEST_SERVER, or the one on PATH")
    add(
        "--vary",
        nargs="?",
        type=_positive,
        const=60,
        metavar="SECONDS",
        help="play rounds of at least 60 s, in which the seed chooses the settings, the profiles and upgrades",
    )
    add("--first-round", type=int, default=1, metavar="N", help="with --vary, begin with this round")
    add("--upgrade", action="store_true", help="begin on release 0.1, and upgrade among the faults")
    add("--jobs", type=int, default=0, help="go on until this many are accepted, over all rounds")
    add("--faults", type=int, default=0, help="go on until this many are played, over all rounds")
    add(
        "--seed",
        type=int,
        default=secrets.randbelow(10**6),
        help="fixes the faults' order and lengths, and what --vary chooses",
    )
    add("--only", nargs="*", choices=NAMES, default=NAMES, metavar="FAULT", help="play only these")
    add("--without", nargs="+", choices=NAMES, default=[], metavar="FAULT", help="play all but these")
    add("--profiles", nargs="+", choices=PROFILES, default=list(PROFILES), metavar="NAME", help="give only these work")
    add("--network", choices=["namespaces", "proxies"], help="default: namespaces, where they can be made")
    add("--break", dest="broken", nargs="+", choices=sabotage.PATCHES, help="run a copy of Fleet with rules broken")
    add("--no-replica-wait", action="store_true", help="use wait_for_replica=no, which a failover should punish")
    add("--soak", nargs="?", type=_positive, const=600, metavar="SECONDS", help="no faults; watch memory for 600 s")
    add("--rate", type=_positive, default=3000, help="jobs offered each second (%(default)s)")
    add("--read-every", type=_positive, default=10, metavar="N", help="read back 1 in N of the fast jobs (10)")
    add("--lease", type=_positive, default=2, help="in seconds; the faults' lengths follow it (%(default)s)")
    add("--patience", type=_positive, default=15, help="leases of no progress before a job is lost (%(default)s)")
    add("--time-limit", type=_positive, default=900, help="seconds of faults in one round at most (%(default)s)")
    add("--keep", action="store_true", help="keep the records and logs, as it does after a violation")
    options = parser.parse_args()
    if "flows" in options.profiles and not set(FLOW_PROFILES) <= set(options.profiles):
        parser.error(f"flows need all of these profiles: {' '.join(FLOW_PROFILES)}")
    if options.upgrade and not set(OLD_PROFILES) & set(options.profiles):
        parser.error(f"an upgrade needs one of these profiles: {' '.join(OLD_PROFILES)}")
    return options


def _plans(options: argparse.Namespace, folder: Path) -> Iterator[Plan]:
    """One round for each topology and server, and with --vary again and again."""
    topologies = options.topology or (["standalone"] if options.soak or options.broken else TOPOLOGIES)
    places = [(name, server) for server in options.server or [server_program()] for name in dict.fromkeys(topologies)]
    kinds = set() if options.soak else set(options.only) - set(options.without)
    copies = [sabotage.broken_copy(options.broken, folder)] if options.broken else []
    library = clocks.build_library(folder) if "wrong-clock" in kinds else None
    for number in itertools.count(options.first_round) if options.vary else range(1, len(places) + 1):
        topology, server = places[(number - 1) % len(places)]
        setting = Setting(
            folder=str(folder / f"round-{number}"),
            lease=options.lease,
            rate=options.rate,
            patience_units=options.patience,
            profiles=options.profiles,
            read_every=math.ceil(options.read_every),
            gentle=bool(options.soak),
            upgrades=options.upgrade,
        )
        yield Plan(
            topology=topology,
            server=server,
            setting=mixes.vary(setting, Random(f"{options.seed} {number}")) if options.vary else setting,
            seed=f"{options.seed} {number}" if options.vary else str(options.seed),
            kinds=kinds,
            jobs=0 if options.vary else math.ceil(options.jobs / len(places)),
            faults=0 if options.vary else math.ceil(options.faults / len(places)),
            seconds=options.vary or 0,
            time_limit=options.time_limit,
            # Under some settings, such as few slots, it is rare.
            must_reserve=not options.vary,
            soak=options.soak,
            wait_for_replica=not options.no_replica_wait,
            python_path=[*copies, ROOT],
            clock_library=library,
        )


def _run_all(options: argparse.Namespace, folder: Path, abandon: threading.Event) -> list[Result]:
    new_network, results = choose_network(options.network), []
    print(f"Seed {options.seed}; {new_network.name}", flush=True)
    for plan in _plans(options, folder):
        try:
            results.append(result := run(plan, new_network, abandon))
        except Abandoned:
            print("\nInterrupted. The summary leaves out the round that was being played.")
            break
        print(*report.describe(result), sep="\n", flush=True)
        if not (options.keep or result.findings.counts or result.problem):
            shutil.rmtree(plan.setting.folder)
        jobs, faults = sum(map(report.jobs_in, results)), sum(each.played.total() for each in results)
        is_stuck = len(results) >= 3 and all(each.problem for each in results[-3:])
        if options.vary and (is_stuck or (jobs >= options.jobs and faults >= options.faults)):
            break
    print(*report.conclude(results), sep="\n")
    return results


def main() -> int:
    options = _parse()
    if sys.platform != "linux":
        sys.exit("scripts/chaos needs Linux.")
    # A signal only asks, so that it can never cut a start or a clean-up in half.
    abandon = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: threading.Thread(target=abandon.set).start())
    processes.adopt_orphans()
    folder, status = Path(tempfile.mkdtemp(prefix="fleet-chaos-")), 2
    try:
        results = _run_all(options, folder, abandon)
        violated = any(each.findings.counts for each in results)
        short = any(each.problem for each in results)
        status = 1 if violated else 130 if abandon.is_set() else 2 if short else 0
    except ChaosError as error:
        print(f"The run could not be completed: {error}", file=sys.stderr)
    finally:
        if options.keep or (status in (1, 2) and not options.broken and any(folder.glob("*/"))):
            print(f"The records and logs are in {folder}")
        else:
            shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main())
