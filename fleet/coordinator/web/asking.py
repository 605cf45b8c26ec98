"""How a request reaches Redis: over the app's connections, so that the publisher never waits in their line."""

from starlette.requests import Request

from fleet import checks
from fleet.client.app import Fleet
from fleet.client.waits import AWAITING
from fleet.store.plans import Plan, T


async def ask(app: Fleet, plan: Plan[T]) -> T:
    return await AWAITING.plan(app.backend, plan)


def profile_in(request: Request) -> str:
    return checks.name("a profile's name", request.path_params["profile"])
