"""The invariant of schedules in lua/README.md, and a way to bring their ticks forward."""

import time


def check_schedules(keys):
    """Takes what each of a profile's keys holds."""
    assert set(keys.schedule_states) == set(keys.schedule_definitions), "each schedule is whole"
    assert set(keys.schedule_states) == set(keys.schedule_times) == set(keys.schedule_names)


def make_ticks_due(client, profile):
    """Stands in for the time until each schedule's next tick. They all fell due a second ago."""
    prefix, tick = f"fleet:{{{profile}}}:", b"%d" % (time.time() * 1000 - 1000)
    states = {name: state.split(b" ") for name, state in client.hgetall(prefix + "schedule_states").items()}
    with client.pipeline() as write:
        moved = {name: b" ".join([*fields[:3], tick, *fields[4:]]) for name, fields in states.items()}
        write.hset(prefix + "schedule_states", mapping=moved)
        write.zadd(prefix + "schedule_times", dict.fromkeys(states, tick))
        write.execute()
