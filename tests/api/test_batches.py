"""What `@profile.batch` means to callers and to the task, in the test kit and on memory://."""

import asyncio
from dataclasses import dataclass

import pytest

import fleet
from fleet import Fleet
from fleet.testing import Harness
from tests.support.servers import until


@dataclass
class Text:
    words: str


class Rig:
    def __init__(self, app):
        self.app, self.calls = app, []
        self.profile = app.profile("main", budget=1)

    def task(self, function=lambda items: [item * 2 for item in items], **options):
        def run(items):
            self.calls.append(list(items))
            return function(items)

        return self.profile.batch(run, **options)


@pytest.fixture
def rig():
    rig = Rig(Fleet("memory://"))
    with Harness(rig.app) as rig.harness:
        yield rig


def submit(task, items):
    return task.submit_many([(item,) for item in items])


def test_each_job_has_one_item_and_gets_its_own_result(rig):
    double = rig.task(max_size=3, key=lambda item: item % 2, aliases=["twice"])
    jobs = submit(double, range(4))
    assert rig.harness.drain() == 4
    assert [job.result() for job in jobs] == [0, 2, 4, 6]
    assert list(map(len, rig.calls)) == [3, 1]
    assert double.call(5) == double.dispatch(5).result == rig.profile.submit("twice", [5]).result() == 10
    assert list(double.map(range(7))) == [0, 2, 4, 6, 8, 10, 12]
    assert double([1, 2]) == [2, 4]


def test_it_is_a_step_like_any_other(rig):
    double = rig.task(keep_result=0)
    total = rig.profile.task(sum, name="total")
    again = rig.profile.batch(lambda items: [double.step(item) for item in items], name="again")
    flow = fleet.group(double.step(number).then(again).then(double) for number in (1, 2, 3)).then(total)
    assert flow.submit().result() == 48
    assert rig.calls[0] == [1, 2, 3]


@pytest.mark.parametrize("is_async", [False, True])
def test_awaiting_callers_on_memory_share_a_call(request, is_async):
    app = Fleet("memory://")
    request.addfinalizer(app.close)

    def sizes(texts: list[Text]) -> list[Text]:
        return [Text(f"{text.words} of {len(texts)}") for text in texts]

    async def sizes_async(texts: list[Text]) -> list[Text]:
        return sizes(texts)

    task = app.profile("main", budget=1).batch(sizes_async if is_async else sizes)

    async def main():
        jobs = await task.aio.submit_many([(Text("a"),), (Text("b"),)])
        return [await job.aio.result(30) for job in jobs]

    assert asyncio.run(main()) == [Text("a of 2"), Text("b of 2")]


def test_only_the_bad_item_uses_retries_and_reaches_on_error(rig):
    errors = []
    invert = rig.task(
        lambda items: [1 / items.pop(0) for _ in range(len(items))],
        retries=1,
        retry_delay=5,
        on_error=lambda error, info: errors.append((type(error), info.id)),
    )
    jobs = submit(invert, [1, 0, 4])
    assert rig.harness.drain() == 3
    rig.harness.advance(5)
    rig.harness.drain()
    assert rig.calls == [[1, 0, 4], [1], [0, 4], [0], [4], [0]]
    assert [(job.info().state, job.info().attempts) for job in jobs] == [
        ("succeeded", 1),
        ("failed", 2),
        ("succeeded", 1),
    ]
    assert errors == [(ZeroDivisionError, jobs[1].id)] * 2


def test_an_error_that_hits_every_item_takes_under_two_calls_an_item(rig):
    jobs = submit(rig.task(lambda items: 1 / 0), range(20))
    rig.harness.drain()
    assert len(rig.calls) == 39
    assert {job.info().error.type for job in jobs} == {"ZeroDivisionError"}


@pytest.mark.parametrize("limit", [{"rate": 0.1, "burst": 1}, {"quotas": {"requests": fleet.Quota(1, per=9)}}])
def test_each_call_of_a_split_waits_for_the_limits(rig, limit):
    rig.profile = rig.app.profile("api", budget=4, **limit)
    jobs = submit(rig.task(lambda items: 1 / 0), "abc")
    for count in range(1, 6):
        rig.harness.drain()
        assert len(rig.calls) == count
        rig.harness.advance(11)
    assert ["".join(call) for call in rig.calls] == ["abc", "a", "bc", "b", "c"]
    assert [(job.info().state, job.info().attempts) for job in jobs] == [("failed", 1)] * 3


def test_the_retries_of_a_split_batch_share_a_call_again(rig):
    jobs = submit(rig.task(lambda items: items if len(rig.calls) > 3 else 1 / 0, retries=1, retry_delay=5), "ab")
    rig.harness.drain()
    rig.harness.advance(10)
    assert [job.result() for job in jobs] == ["a", "b"]
    assert ["".join(call) for call in rig.calls] == ["ab", "a", "b", "ab"]


def test_a_batch_that_is_only_measured_uses_none_of_the_limits(rig):
    rig.profile = rig.app.profile("api", budget=4, rate=0.1, burst=1, quotas={"requests": fleet.Quota(1, per=9)})
    for item in "ab":
        rig.app.submit("api", "ask", [item])
    rig.task(name="ask", weight=len)
    rig.harness.drain()
    assert rig.calls == [["a", "b"]]


def test_a_call_keeps_its_start_though_one_of_its_jobs_was_only_measured(rig):
    rig.profile = rig.app.profile("api", budget=4, rate=0.1, burst=1)
    rig.app.submit("api", "ask", ["a"])
    rig.task(name="ask", weight=len).submit("b")
    rig.harness.drain()
    assert rig.calls == [["b"]]
    rig.harness.advance(11)
    rig.harness.drain()
    assert rig.calls == [["b"], ["a"]]


@pytest.mark.parametrize("error", [fleet.Snooze(5), fleet.Throttled(5)])
def test_a_request_to_wait_splits_nothing_and_uses_no_attempt(rig, error):
    def wait_once(items):
        if len(rig.calls) == 1:
            raise error
        return items

    jobs = submit(rig.task(wait_once), "abc")
    rig.harness.drain()
    assert rig.calls == [list("abc")]
    rig.harness.advance(6)
    assert [(job.result(), job.info().attempts) for job in jobs] == [("a", 1), ("b", 1), ("c", 1)]
    assert len(rig.calls) == 2


def test_no_call_of_a_split_follows_one_that_is_throttled(rig):
    errors = [ValueError(), fleet.Throttled(5)]

    def fail_twice(items):
        if errors:
            raise errors.pop(0)
        return items

    jobs = submit(rig.task(fail_twice), "abcd")
    rig.harness.drain()
    assert rig.calls == [list("abcd"), list("ab")]
    rig.harness.advance(6)
    assert [(job.result(), job.info().attempts) for job in jobs] == [(name, 1) for name in "abcd"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda: [1], "returned 1 result for 2 items"),
        (lambda: None, "returned None, and must return a list"),
        (lambda: "ab", "a value of type str"),
        (lambda: {0: 1, 1: 2}, "a value of type dict"),
        (lambda: {1, 2}, "a value of type set"),
        (lambda: (each for each in "ab"), "a value of type generator"),
    ],
)
def test_a_reply_of_the_wrong_form_fails_every_job_with_its_cause(rig, reply, message):
    for job in submit(rig.task(lambda items: reply()), "ab"):
        with pytest.raises(fleet.TaskFailed, match=message):
            job.result()
    assert len(rig.calls) == 1


def test_an_item_or_a_result_that_the_codec_cannot_take_affects_only_its_job(rig):
    task = rig.task(lambda items: [object() if item == "b" else item for item in items])
    # As a producer with other code would.
    task.definition.valid_shapes.add(2)
    first, wrong_call, unencodable = task.submit("a"), task.submit(1, 2), task.submit("b")
    task.definition.valid_shapes.clear()
    rig.harness.drain()
    assert rig.calls == [["a", "b"]]
    assert first.result() == "a"
    assert unencodable.info().error.type == "EncodeError"
    assert "each job takes one item" in wrong_call.info().error.message


def test_hooks_run_once_for_a_call_and_no_job_lends_it_its_headers(rig):
    seen = []

    @rig.app.around_job
    def hook(job):
        seen.append((job.args, job.headers, job.item_headers, job.item_ids, (yield)))

    double = rig.task()
    jobs = [double.options(headers={"user": name}).submit(name) for name in "ab"]
    rig.harness.drain()
    assert seen == [([["a", "b"]], {}, [{"user": "a"}, {"user": "b"}], [job.id for job in jobs], ["aa", "bb"])]


def test_a_step_gets_its_cost_before_it_runs_and_spent_corrects_the_total(rig):
    def ask(prompts):
        rig.calls.append(prompts)
        fleet.current_job().spent(tokens=2 * len(prompts))
        return [1 / len(prompt) for prompt in prompts]

    quotas = {"tokens": fleet.Quota(1000, per=60), "requests": fleet.Quota(1000, per=60)}
    llm = rig.app.profile("llm", budget=1, quotas=quotas)
    task = llm.batch(ask, cost=lambda prompt: {"tokens": 100 + len(prompt)})

    def used():
        return {name: quota.used for name, quota in rig.app.metrics()["llm"].quotas.items()}

    write = rig.task()
    flow = fleet.group(write.step(letter).then(task) for letter in "ab").submit()
    assert rig.app.drain("main") == rig.app.drain("llm") == 2
    assert flow.result() == [0.5, 0.5]
    assert rig.calls[1:] == [["aa", "bb"]]
    # The batch in which they were measured has cost nothing.
    assert used() == {"tokens": 4, "requests": 1}

    rig.harness.advance(120)
    submit(task, ["a", ""])
    rig.harness.drain()
    # Each call of the split counts.
    assert used() == {"tokens": 4 + 2 + 2, "requests": 3}


def test_a_checkpoint_is_refused(rig):
    with pytest.raises(fleet.TaskFailed, match="cannot save a checkpoint"):
        rig.task(lambda items: fleet.current_job().checkpoint(1)).call(1)


def test_an_interrupted_caller_sends_its_batch_back(rig):
    def interrupt(items):
        raise KeyboardInterrupt

    jobs = submit(rig.task(interrupt), "ab")
    with pytest.raises(KeyboardInterrupt):
        rig.harness.drain()
    until(lambda: [(job.info().state, job.info().attempts) for job in jobs] == [("queued", 0)] * 2)


def test_a_batch_that_waits_for_its_own_profile_is_a_deadlock(rig):
    other = rig.profile.task(lambda: 1, name="other")
    for job in submit(rig.task(lambda items: [other.call() for _ in items]), "ab"):
        with pytest.raises(fleet.TaskFailed, match="Deadlock"):
            job.result()


def generator(items):
    yield from items


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (list, {"max_size": 0}, "max_size"),
        (list, {"max_size": 1001}, "max_size"),
        (list, {"max_wait": -1}, "max_wait"),
        (list, {"maxsize": 2}, "max_size"),
        (list, {"every": 5}, "every"),
        (divmod, {}, "one argument, the list of items"),
        (generator, {}, "is a generator"),
    ],
)
def test_a_wrong_declaration_is_refused(function, options, message):
    with pytest.raises(fleet.ConfigError, match=message):
        Fleet("memory://").profile("main", budget=1).batch(function, **options)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2), {}), ((), {"items": 1})])
def test_a_job_takes_exactly_one_item(rig, args, kwargs):
    with pytest.raises(fleet.BadArguments, match="each job takes one item"):
        rig.task().submit(*args, **kwargs)


def test_a_batch_is_no_larger_than_its_queue():
    main = Fleet("memory://").profile("main", budget=1, max_queue=8)
    with pytest.raises(fleet.ConfigError, match=r"max_size is 9, but .* max_queue=8"):
        main.batch(list, max_size=9)
    main.batch(list, name="default")
    main.batch(list, name="fits", max_size=8)
    assert [task.settings.batch.max_size for task in main.definition.tasks.values()] == [8, 8]
