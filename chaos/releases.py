"""Earlier releases of Fleet, taken from this repository's history."""

import compileall
import subprocess
from pathlib import Path

from chaos.errors import ChaosError

ROOT = Path(__file__).resolve().parent.parent
RELEASED = "25bf49d"
# Arguments for Python that run that release's `fleet-worker`.
WORKER = ("-c", "from fleet.cli.worker import main; main(prog_name='fleet-worker')")


def extract(commit: str, folder: Path, *paths: str) -> None:
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise ChaosError(
            f"an upgrade needs commit {commit} of this repository; in a shallow clone, run"
            f" `git fetch --unshallow`. git said: {archive.stderr.decode().strip()}"
        )
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder / "fleet", quiet=1)
