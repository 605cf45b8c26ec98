"""The benchmark's own judgement. Its trials need the peers, which only `scripts/bench` installs."""

import pickle
import re
from dataclasses import replace
from random import Random

import msgpack
import pytest

from bench.catalog import Measure
from bench.contenders import CONTENDERS
from bench.figures import Run
from bench.measures.lazy_map import growth
from bench.measures.llm import seconds_to_use
from bench.measures.slow_job import longest_delay
from bench.payloads import PAYLOADS, is_answer, payload_of
from bench.race import race
from bench.report import for_manual, report
from bench.report.page import PAGE, with_figures
from bench.sizes import SIZED
from bench.work import Work


def test_a_seed_decides_the_shape_of_a_payload_and_not_its_size():
    documents = [PAYLOADS["nested"].values(seed)[0] for seed in range(5)]
    assert PAYLOADS["nested"].values(0)[0] == documents[0]
    assert len({tuple(each["records"][0]) for each in documents}) == 5
    assert all(4000 <= len(msgpack.packb(each)) <= 8192 for each in documents)


def test_a_result_must_be_equal_and_of_the_same_type():
    rows, other_rows, *_ = PAYLOADS["dataclasses"].values(1)
    assert is_answer(list(rows), rows)
    assert is_answer(3, "one two three")
    assert not is_answer(other_rows, rows)
    assert not is_answer([vars(row) for row in rows], rows)
    assert not is_answer(3.0, "one two three")


@pytest.mark.parametrize(
    ("starts", "delay"),
    [
        pytest.param([0, 10, 11, 12, 13], 1, id="the others go on"),
        pytest.param([0, 10, 260, 11, 12], 249, id="one is overtaken"),
        pytest.param([0, 10, 11, 260, 261], 249, id="the last ones wait"),
        pytest.param([0, 30, 35, 1, 2], 5, id="a wait before the slow job does not count"),
    ],
)
def test_the_delay_behind_a_slow_job(starts, delay):
    assert longest_delay(starts, slow=1) == delay


def test_a_target_is_judged_against_the_fastest_way_of_the_fastest_peer():
    run = Run(1, "A machine.")
    run.add("drain/nested", "fleet", "", {"rate": 1249, "submit_rate": 10, "batch_rate": 3000})
    run.add("drain/nested", "huey", "", {"rate": 900, "submit_rate": 2000})
    run.add("drain/nested", "bullmq", "", {"rate": 1000, "submit_rate": 500, "batch_rate": 1500})
    text = report(run)
    assert "jobs/s, to bullmq | at least 1.25x | 1.24x (process) | **missed** |" in text
    assert "`submit_many`, to huey | at least 1.5x | 1.50x (process) | met |" in text


def test_a_flow_in_two_profiles_is_judged_against_celerys_one_queue():
    run = Run(1, "A machine.")
    run.add("fan-in/small", "fleet", "", {"rate_3000": 9000, "across_3000": 7999})
    run.add("fan-in/small", "celery", "", {"rate_3000": 800})
    run.add("chain/small", "fleet", "", {"rate_200": 2000, "across_200": 1999})
    run.add("chain/small", "celery", "", {"rate_200": 500})
    text = report(run)
    assert "at least 10x | 11.25x (one profile), 9.99x (two profiles) | **missed** by two profiles |" in text
    assert "at most 0.25x | 0.25x (one profile), 0.26x (two profiles) | **missed** by two profiles |" in text


@pytest.mark.parametrize("gap", [0, 0.01, 1.25], ids=["in bursts", "in short runs", "evenly"])
def test_the_use_of_a_limit_does_not_depend_on_how_requests_bunch(gap):
    requests = [(12.5 * span + gap * number, 7) for span in range(4) for number in range(10)]
    assert seconds_to_use(requests, 70) == pytest.approx(12.5)


def test_batches_are_judged_against_the_best_layout_without_them():
    run = Run(1, "A machine.")
    run.add("embeddings/queries-children", "fleet", "", {"alone_map": 500, "batch_map": 900})
    run.add("embeddings/queries-threads", "fleet", "", {"alone_map": 300, "batch_map": 950})
    assert "at least 2x | 1.90x (`aio.map`) | **missed** |" in report(run)


def test_a_leak_counts_as_growth_and_a_buffer_or_a_spike_does_not():
    assert growth(range(100)) == 80
    assert growth([0] * 5 + [50] * 90 + [900] + [50] * 4) == 0


@pytest.mark.parametrize("name", ["nested", "dataclasses", "bytes", "vector"])
def test_a_size_multiplies_a_payload_and_not_the_memory_of_a_trial(name):
    usual, large = (len(pickle.dumps(PAYLOADS[name].make(Random(1), 1, size))) for size in (1, 10))
    work = Work("keys", name, 1, "", "", "", size=10)
    assert 8 < large / usual < 12
    assert payload_of(work).most * 10 == PAYLOADS[name].most
    assert work.count(500) == 500
    assert replace(work, payload="small").count(500) == 5000


def test_every_contender_of_a_larger_size_takes_part():
    for sized in SIZED:
        measure = sized.at(10)
        assert {each.name for each in measure.entrants(measure.usual)} == set(measure.usual)


def test_a_larger_size_is_reported_worst_first():
    run = Run(1, "A machine.", size=10)
    run.add("call/nested", "fleet", "", {"rate": 1000})
    run.add("call/nested@10", "fleet", "", {"rate": 200})
    run.add("call/nested@10", "huey", "", {"rate": 400})
    run.add("call/nested@10", "celery", "", {"rate": 100})
    run.add("chain/small", "fleet-async", "", {"across_200": 900})
    run.add("chain/small@10", "fleet-async", "", {"across_200": 300})
    run.add("chain/small@10", "celery", "", {"rate_200": 100})
    assert report(run).splitlines()[-2:] == [
        "| chain/small | steps | 200 steps, two profiles |  | 300 (3.00x celery, cost 3.00x) |",
        "| call/nested | bytes | run | 200 (0.50x huey, cost 0.50x) |  |",
    ]


def test_the_manual_gets_each_figure_once_and_no_targets():
    run = Run(1, "A machine.")
    run.add("drain/small", "fleet", "", {"rate": 41_234, "submit_rate": 7123})
    run.add("drain/small", "fleet-cli", "", {"submit_rate": 2.93})
    run.add("drain/nested", "fleet", "", {"rate": 9876, "submit_rate": 4567, "batch_rate": 3456})
    run.add("slow-job", "fleet", "", {"delay_ms": 77})
    text = for_manual(run)
    assert [text.count(figure) for figure in ("41,234", "7,123", "2.9", "9,876", "4,567", "3,456", "77 ms")] == [1] * 7
    assert not re.search("Target|Verdict|missed", text)


def test_each_size_has_its_own_part_of_the_manual():
    text = with_figures(with_figures(PAGE.read_text(), Run(1, "Usual.")), Run(1, "Large.", size=10))
    assert re.findall(r"writes from here -->\s+(.*)\s+<!-- to here", text) == ["Seed 1. Usual.", "Seed 1. Large."]


def test_a_run_goes_on_after_a_failure_and_can_be_resumed_after_a_kill(tmp_path, monkeypatch):
    # The race would replace this process's signal handlers.
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    path, steps = tmp_path / "run.json", iter(["kill Redis", 1, "interrupt", 2, 3])

    def measure(trial):
        if (step := next(steps)) == "kill Redis":
            trial.server.client.shutdown(nosave=True)
        elif step == "interrupt":
            raise KeyboardInterrupt
        trial.begin(1)
        return {"rate": step}

    cards = [{Measure("drain", "small", measure): CONTENDERS[:1]}] * 3
    with pytest.raises(KeyboardInterrupt):
        race(Run(1, "A machine."), cards, 1, path)
    assert Run.load(path).failures == ["drain/small of fleet"]
    race(Run.load(path), cards, 1, path)
    assert Run.load(path).samples == {"drain/small.rate": {"fleet": [1, 2, 3]}}
    assert not Run.load(path).failures
