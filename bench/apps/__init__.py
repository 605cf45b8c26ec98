"""One module for each library, as its user would write it. The producer and the worker both import it.

It sets itself up for the feature in `tasks.WORK`, and has the functions that the library can give. A job's arguments
are its number and a value.

    submit(number, value)   queues one job, and returns a handle
    submit_many(calls)      queues a job for each pair of those, and returns the handles
    result(handle)          waits for the job's result
    call(number, value)     does both, where the library has one call for that
    dispatch(number, value), slot(number, value), connect()

A library's flows are in a second module. Each of these builds a flow, runs it, and returns its value.

    fan_in(calls)                a step for each call, and then `tasks.collect`
    call_chain(numbers, value)   a `tasks.link` for each number

If the module has `new_loop`, they return awaitables, and the producer awaits them on a loop that this makes.
"""
