"""The steps of flows. flow_plan.py says what each does."""

from typing import Any

from chaos import flow_plan
from chaos.flow_plan import Place
from chaos.records import Kind
from chaos.workload.attempts import Attempt
from chaos.workload.basic import coroutines, threads
from chaos.workload.common import PERSISTENT, declare, journals
from fleet import Abort, Step, Task, TaskFailed, group

# Its queue is shorter than some groups' share of steps.
flows = declare("flows", max_queue=3)


def run_step(given: Any, number: int) -> Any:
    own = Place.of(number)
    with Attempt(own.profile, number) as attempt:
        if _comparable(given) != own.argument:
            journals[own.profile].note(Kind.DAMAGED, number=number)
        if attempt.dice < 20 and attempt.first:
            raise ValueError("the first attempt fails")
        if own.place == flow_plan.ABORT:
            raise Abort(str(number))
        if own.place != flow_plan.SPLIT:
            return own.value
        return _then(group(_step(own.flow, part) for part in flow_plan.PARTS), own.flow, flow_plan.JOIN)


async def run_step_async(given: Any, number: int) -> Any:
    return run_step(given, number)


_STEP_TASKS: dict[str, Task[[Any, int], Any]] = {
    "threads": threads.task(run_step, name="step_on_thread", **PERSISTENT),
    "coroutines": coroutines.task(run_step_async, name="step_on_loop", **PERSISTENT),
    "flows": flows.task(run_step, name="step_in_process", **PERSISTENT),
}


def flow_of(flow: int) -> Step[Any]:
    opening = _then(_step(flow, flow_plan.OPENING), flow, flow_plan.SPLIT)
    before, handler = (
        opening if flow_plan.fails(flow) else _step(flow, flow_plan.LEAD_IN),
        Place(flow, flow_plan.HANDLER),
    )
    failing = _then(before, flow, flow_plan.ABORT).on_failure(_STEP_TASKS[handler.profile], handler.number)
    if flow_plan.fails(flow):
        return failing
    return _then(group([opening, failing, group([])], return_exceptions=True), flow, flow_plan.CLOSING)


def _step(flow: int, place: int) -> Step[Any]:
    own = Place(flow, place)
    return _STEP_TASKS[own.profile].step(None, own.number)


def _then(before: Step[Any], flow: int, place: int) -> Step[Any]:
    own = Place(flow, place)
    return before.then(_STEP_TASKS[own.profile], own.number)


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_comparable, value))
    return value.type if isinstance(value, TaskFailed) else value
