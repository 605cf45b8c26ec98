"""How long outcomes are kept."""

from fleet import ErrorInfo
from tests.support.stores import DAY, ERROR, fail, succeed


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


def test_a_last_error_with_a_broken_file_name_can_be_cancelled(store):
    main = store(budget=1)
    [job] = main.submit()
    main.exchange(settle=[main.claim()[0].retried(5, ErrorInfo("OSError", "caf\udce9"))])
    assert main.cancel(job)
    assert "caf\\udce9" in main.info(job).error.message
