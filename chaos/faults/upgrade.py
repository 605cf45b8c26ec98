"""The upgrade from release 0.1, in the order that the changelog gives or in one of the others."""

from random import Random

from chaos.errors import ChaosError
from chaos.stage import Stage


def upgrade(stage: Stage, chance: Random) -> None:
    deployment, order = stage.deployment, chance.choice(["documented", "workers first", "producers first"])
    stage.log(f"  {order}")
    old = [program for program in deployment.programs if program.process.poll() is None]
    for program in old:
        program.superseded = True
    if order == "documented":
        for host in deployment.hosts:
            host.worker.dismiss()
        stage.until(lambda: all(host.worker.process.poll() is not None for host in deployment.hosts))

    def start_workers() -> None:
        for host in deployment.hosts:
            deployment.start_worker(host)
        # It may be halfway through upgrading a profile.
        stage.pause(chance.uniform(0.3, 1.5))
        deployment.replace_worker(chance.choice(deployment.hosts), family=True)

    deployment.runs_old_release = False
    steps = [deployment.start_clients, start_workers]
    for step in reversed(steps) if order == "workers first" else steps:
        step()
        stage.pause(chance.uniform(0, 1.5))
    if not stage.until(lambda: all(program.process.poll() is not None for program in old)):
        left = ", ".join(program.name for program in old if program.process.poll() is None)
        raise ChaosError(f"these programs of release 0.1 have outlived the upgrade: {left}")
    stage.is_upgraded = True
