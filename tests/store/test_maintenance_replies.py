"""What maintenance has to log survives a lost reply."""

from fleet.store import work
from tests.support.stores import DAY


def test_a_repeat_reports_what_the_first_call_did_and_a_new_request_does_not(store):
    main = store(budget=1)
    main.submit()
    main.submit(task="gone")
    main.claim(2, tasks="other")
    main.claim()
    beat = work.WorkerRecord("w", 10 * 86_400, True, 1, False, {}, "")
    main.twice, recovered, given_up = True, 0, 0
    for _ in range(4):
        for ms in (DAY, 10_000, 10_000, 10_000):
            main.advance(ms)
            maintained = main.run(work.maintain(main.keys, heartbeat=beat, request=main.sender.next()))
            recovered, given_up = recovered + maintained.recovered, given_up + maintained.given_up
    assert (recovered, given_up) == (1, 1)
