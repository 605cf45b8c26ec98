"""Reads the result of a job that was a flow, whose parts may still be with its steps."""

from typing import Any

from fleet.client.backend import Backend
from fleet.codec import Codec
from fleet.model import step_values
from fleet.model.flows import is_step
from fleet.store.formats import job_id
from fleet.store.jobs import LEAST_DROPPED
from fleet.store.keys import Keys
from fleet.store.step_values import Fetched


def read_flow_result(backend: Backend, keys: Keys, short_id: str, stored: bytes, parts: Fetched, codec: Codec) -> Any:
    data, sources = parts
    value = step_values.read(data, codec, f"the result of job {job_id(keys.profile, short_id)}")
    if len(stored) >= LEAST_DROPPED:
        sources.setdefault(keys.profile, []).append(short_id)
    # If the job is a step, its flow may still need them.
    for profile, step_ids in () if is_step(short_id) else sources.items():
        for step_id in step_ids:
            backend.connections.read_marks.add(keys.of(profile), step_id)
    return value
