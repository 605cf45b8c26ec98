"""Jobs of a task that a worker does not know wait for one that does."""

from tests.support.stores import DAY, ids, succeed


def test_a_task_that_nobody_knows_is_a_dead_letter_after_a_day(store):
    main = store(budget=1)
    [unknown] = main.submit(task="typo")
    assert main.claim() == []
    main.advance(DAY - 1)
    assert main.maintain().given_up == 0
    main.advance(1)
    assert main.maintain().given_up == 1
    info = main.info(unknown)
    assert (info.state, info.attempts, info.error.type) == ("failed", 0, "UnknownTask")


def test_old_workers_with_a_backlog_leave_a_slot_for_a_new_task(store):
    main = store(budget=1)
    [new] = main.submit(task="b")
    main.submit(50)
    old = main.claim()
    assert main.claim(tasks="a b") == []
    assert main.claim(1, map(succeed, old)) == []
    assert ids(main.claim(tasks="a b")) == [new]


def test_jobs_of_unknown_tasks_keep_their_turns_and_outlast_a_day_if_a_worker_knows_them(store):
    main = store(budget=1)
    main.submit(300, task="b", key="A")
    [quiet] = main.submit(task="b", key="B")
    while main.exchange(1).startable:
        pass
    started, claims = [], []
    for _ in range(30):
        claims = main.claim(1, map(succeed, claims), tasks="b")
        started += ids(claims)
        main.advance(DAY // 24)
        main.maintain(recover=False)
    assert (quiet in started[:2], main.metrics().dead) == (True, 0)
