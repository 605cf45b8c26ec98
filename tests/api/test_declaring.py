"""The callables that ordinary Python offers, as tasks."""

import copy
import dataclasses
import functools
import pickle
import textwrap

import pytest

from fleet import BadArguments, ConfigError, Quota, TaskFailed

pytestmark = pytest.mark.compat


@pytest.fixture
def main(harness):
    return harness.app.profile("main", budget=1)


def with_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, db="session", **kwargs)

    return wrapper


def with_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("session", *args, **kwargs)

    return wrapper


def taking_one(function):
    @functools.wraps(function)
    def wrapper(tenant, *args, dry_run=False, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def replacing(function):
    return functools.wraps(function)(lambda user_id: function(user_id, "session"))


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (with_keyword(lambda user, db: (user, db)), (7,), {}),
        (with_first(lambda db, user: (user, db)), (7,), {}),
        (with_first(lambda db, user: (user, db)), (), {"user": 7}),
        (taking_one(with_keyword(lambda user, *, db: (user, db))), ("acme", 7), {"dry_run": True}),
        (replacing(lambda user, db: (user, db)), (), {"user_id": 7}),
        (functools.cache(with_keyword(lambda user, db: (user, db))), (7,), {}),
        (functools.partial(with_keyword(lambda user, db: (user, db)), 7), (), {}),
    ],
)
def test_a_decorator_may_supply_or_take_arguments(main, function, args, kwargs):
    assert main.task(function, name="job").call(*args, **kwargs) == (7, "session")


@pytest.mark.parametrize(
    ("decorator", "args", "kwargs"),
    [
        (with_keyword, (1, 2, 3), {}),
        (with_keyword, (), {"usr": 1}),
        (taking_one, (), {}),
        (replacing, (1, 2), {}),
        (functools.cache, (), {"usr": 1}),
    ],
)
def test_a_call_that_cannot_fit_is_still_refused_at_submit(main, decorator, args, kwargs):
    with pytest.raises(BadArguments):
        main.task(decorator(lambda user, db: None), name="job").submit(*args, **kwargs)


def test_schedules_and_windows_may_be_decorated_too(main, harness):
    main.task(with_keyword(lambda db: None), name="tick", every=60)
    window = main.window(with_first(lambda db, window: None), name="window", max_items=1)
    window.add("key", 1)
    harness.advance(0)
    harness.advance(60)
    harness.drain()
    assert harness.app.metrics()["main"].succeeded == 2


@pytest.mark.parametrize("inner", [lambda function: function, with_keyword, classmethod])
@pytest.mark.parametrize("declare", ["task", "window"])
def test_a_method_is_refused(main, declare, inner):
    with pytest.raises(ConfigError, match="is a method"):

        class Mailer:
            @getattr(main, declare)
            @inner
            def send(self, address): ...


def test_static_and_bound_methods_are_tasks(main):
    @dataclasses.dataclass
    class Mailer:
        host: str

        @staticmethod
        @main.task
        def outer(n):
            return n

        @main.task
        @staticmethod
        def inner(n):
            return n

        @with_keyword
        def send(self, n, db):
            return self.host, n

    assert (Mailer.outer.call(1), Mailer("").inner.call(2)) == (1, 2)
    assert main.task(Mailer("smtp").send).call(3) == ("smtp", 3)


POOLED = """
    main = app.profile("main", budget=1)

    @main.task
    def square(n):
        return n * n

    renamed = main.task(abs, name="renamed")
    listed = [main.task(lambda n: -n, name="negate")]
    batch = main.window(len, name="batch")

    def mapped(method):
        import multiprocessing
        with multiprocessing.get_context(method).Pool(1) as pool:
            return [pool.map(task, [-3]) for task in (square, renamed, *listed)] + [pool.map(batch, ["ab"])]
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_task_can_be_given_to_a_process_pool(project, method):
    project.load(POOLED)
    with (project.folder / "tasks.py").open("a") as file:
        file.write(f"if __name__ == '__main__':\n    print(mapped({method!r}))\n")
    for arguments in (["tasks.py"], ["-c", f"import tasks; print(tasks.mapped({method!r}))"]):
        done = project.run("python", *arguments)
        assert done.stdout == "[[9], [3], [3], [2]]\n", done.stderr


def test_a_task_that_no_module_holds_says_why_it_cannot_be_pickled(main):
    task = main.task(textwrap.dedent)
    with pytest.raises(pickle.PicklingError, match="top level of a module"):
        pickle.dumps(task)
    assert copy.deepcopy({"task": task})["task"] is task


def test_the_functions_of_a_task_get_its_defaults(harness):
    main, seen = harness.app.profile("main", budget=9, quotas={"rows": Quota(99, per=1)}), []

    def noting(name, answer, *arguments):
        seen.append((name, *arguments))
        return answer

    @main.task(
        key=lambda table, n, *, mode: noting("key", table, n, mode),
        weight=lambda table, count, mode="own": noting("weight", count, count, mode),
        cost=lambda table, mode, count: noting("cost", {"rows": count}, count, mode),
        fallback=lambda table, count, mode: noting("fallback", count, count, mode),
    )
    def export(table, count=3, *, mode="fast"):
        raise ValueError

    assert export.call("orders") == 3
    assert seen == [("key", 3, "fast"), ("weight", 3, "own"), ("cost", 3, "fast"), ("fallback", 3, "fast")]
    seen.clear()
    # A worker calls them for a step that takes the value before it.
    first = main.task(lambda: "orders", name="first")
    with pytest.raises(TaskFailed):
        first.step().then(export.options(key="k"), mode="slow").call()
    assert seen == [("weight", 3, "slow"), ("cost", 3, "slow")]


def test_a_type_error_inside_a_function_of_a_task_is_its_own(harness):
    calls = []
    task = harness.app.profile("main", budget=1).task(
        lambda text="a": text, name="echo", weight=lambda text: calls.append(text) or text + 1
    )
    for args in [(), ("b",)]:
        with pytest.raises(TypeError, match="concatenate"):
            task.submit(*args)
    assert calls == ["a", "b"]
