"""How long outcomes are kept, and how they are listed."""

from fleet import ErrorInfo
from fleet.store import jobs
from tests.support.stores import DAY, ERROR, fail, ids, succeed


def test_outcomes_and_dead_letters_last_as_long_as_they_should(store):
    main = store(budget=2)
    good, bad = main.submit(2)
    first, second = main.claim(2)
    main.exchange(settle=[succeed(first, keep=10), fail(second)])
    main.advance(9_999)
    assert main.info(good).state == "succeeded"
    main.advance(1)
    assert main.info(good) is None, "even before a sweep"
    main.advance(14 * DAY - 10_001)
    main.maintain()
    assert main.info(bad).error == ERROR
    main.advance(2)
    main.maintain()
    assert main.left_over() == set()


def test_pages_cover_every_outcome_once_newest_first(store):
    main = store(budget=7)
    main.submit(40)
    ended = []
    while claims := main.claim(7):
        main.exchange(settle=[fail(claims[0]), *map(succeed, claims[1:])])
        ended += ids(claims)
    for which, expected in (("ended", ended), ("dead", ended[::7])):
        listed, cursor = main.run(jobs.page(main.keys, which, 4, None))
        while cursor:
            page, cursor = main.run(jobs.page(main.keys, which, 4, cursor))
            listed += page
        assert listed == expected[::-1]


def test_a_last_error_with_a_broken_file_name_can_be_cancelled(store):
    main = store(budget=1)
    [job] = main.submit()
    main.exchange(settle=[main.claim()[0].retried(5, ErrorInfo("OSError", "caf\udce9"))])
    assert main.cancel(job)
    assert "caf\\udce9" in main.info(job).error.message
