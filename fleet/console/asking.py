"""How a request reaches Redis: over the app's connections, so that the publisher never waits in their line."""

from starlette.requests import Request

from fleet.api.app import Fleet
from fleet.client.wait_modes import AWAITING
from fleet.transport.plans import Plan, T
from fleet.util import checks


async def ask(app: Fleet, plan: Plan[T]) -> T:
    return await AWAITING.plan(app.backend, plan)


def profile_in(request: Request) -> str:
    return checks.name("a profile's name", request.path_params["profile"])
