import asyncio
import contextlib
import random
import signal
import sqlite3
import threading

import psycopg
import psycopg2
import pytest

import fleet
from fleet import receipts
from fleet.receipts import Subject
from tests.support.servers import until

ONE = Subject("ref", "hash")


@pytest.fixture(params=["sqlite3", *(pytest.param(name, marks=pytest.mark.extra) for name in ("psycopg", "psycopg2"))])
def connect(request, tmp_path):
    if request.param == "sqlite3":
        opener, address = sqlite3.connect, tmp_path / "data.db"
    else:
        opener, address = (
            {"psycopg": psycopg, "psycopg2": psycopg2}[request.param].connect,
            request.getfixturevalue("postgres"),
        )

    def connect():
        return contextlib.closing(opener(address))

    with connect() as connection:
        receipts.setup(connection), receipts.setup(connection)
        connection.cursor().execute("CREATE TABLE effects (n INTEGER)")
        connection.commit()
    return connect


def effect(connection, result="done"):
    connection.cursor().execute("INSERT INTO effects VALUES (1)")
    if isinstance(result, Exception):
        raise result
    return result


def effects(connect):
    with connect() as connection:
        cursor = connection.cursor()
        cursor.execute("SELECT count(*) FROM effects")
        return cursor.fetchone()[0]


def apply(connect, subject=ONE, result="done"):
    with connect() as connection:
        value = receipts.once(connection, lambda: effect(connection, result), subject)
        connection.commit()
        return value


def test_a_replay_gets_the_stored_result_and_another_hash_is_a_conflict(connect):
    assert apply(connect, result={1: (2, b"3")}) == apply(connect, result="second") == {1: (2, b"3")}
    with pytest.raises(fleet.WindowConflict):
        apply(connect, Subject("ref", "other"))
    assert effects(connect) == 1
    with connect() as connection:
        assert receipts.prune(connection, 3600) == 0
        connection.cursor().execute("UPDATE fleet_receipts SET written_at = written_at - 4000")
        assert receipts.prune(connection, 3600) == 1


def test_no_receipt_stands_without_its_effects(connect):
    with connect() as connection:
        receipts.once(connection, lambda: effect(connection), ONE)
        connection.rollback()
        for result, error in [(KeyError(), KeyError), (object(), fleet.EncodeError)]:
            with pytest.raises(error):
                receipts.once(connection, lambda result=result: effect(connection, result), ONE)
            connection.commit()
    assert (effects(connect), apply(connect), effects(connect)) == (0, "done", 1)


def test_misuse_is_refused(connect):
    with connect() as connection:
        with pytest.raises(fleet.FleetError, match="ended the transaction"):
            receipts.once(connection, connection.commit, ONE)
        with pytest.raises(fleet.FleetError, match="committed partway"):
            receipts.once(connection, lambda: 1, ONE)
        connection.rollback()
        with pytest.raises(fleet.ConfigError, match="outside a job"):
            receipts.once(connection, lambda: 1)
        setattr(
            connection, *(("isolation_level", None) if type(connection) is sqlite3.Connection else ("autocommit", True))
        )
        with pytest.raises(fleet.ConfigError, match="begin a transaction"):
            receipts.once(connection, lambda: 1, Subject("new", ""))


def test_attempts_that_overlap_have_one_effect(connect):
    results = []
    threads = [threading.Thread(target=lambda n=n: results.append(apply(connect, result=n))) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, effects(connect)) == ([results[0]] * 8, 1)


def test_a_plain_job_that_fails_after_its_commit(connect, harness):
    @harness.app.profile("main", budget=1).task(retries=1, retry_delay=0)
    def charge(amount):
        result = apply(connect, None, (amount, fleet.current_job().attempt))
        if fleet.current_job().attempt == 1:
            raise ConnectionError
        return result

    assert (charge.call(5), charge.call(5), effects(connect)) == ((5, 1), (5, 1), 2)


@pytest.mark.extra
def test_an_asynchronous_connection(postgres):
    async def use(result):
        async def work():
            return result

        async with await psycopg.AsyncConnection.connect(postgres, row_factory=psycopg.rows.dict_row) as connection:
            await receipts.aio.setup(connection)
            return await receipts.aio.once(connection, work, ONE), await receipts.aio.prune(connection, 60)

    assert asyncio.run(use("first")) == asyncio.run(use("second")) == ("first", 0)


@pytest.mark.extra
@pytest.mark.timeout(300)
def test_every_item_has_its_effect_once_and_in_order_while_workers_die(project, postgres):
    tasks = project.load(f"""
        import psycopg
        main = app.profile("main", budget=6, lease=2, executor="thread")
        local = threading.local()

        @main.window(max_items=32, quiet=0.2, overlap=2, backoff=0.1)
        def store(window):
            if not hasattr(local, "connection"):
                local.connection = psycopg.connect({postgres!r}, autocommit=True)
            connection, worked = local.connection, []

            def write():
                worked.append(True)
                insert = "INSERT INTO effects (key, n) SELECT %s, unnest(%s::int[])"
                connection.execute(insert, (window.key, window.new))

            with connection.transaction():
                fleet.receipts.once(connection, write, window)
            if not worked:
                note("replay")
            elif int(window.hash, 16) % 400 == 0:
                note("committed", int(app.job(window.ref).info().worker.split(":")[1]))
                time.sleep(600)
    """)
    with psycopg.connect(postgres) as connection:
        receipts.setup(connection)
        connection.execute("CREATE TABLE effects (place serial, key text, n int)")
    for start in range(0, 100, 25):
        for key in range(1000):
            tasks.store.add_many(key, range(start, start + 25), ids=range(start, start + 25))
    workers = {worker.pid: worker for worker in (project.worker(), project.worker())}
    chance, handled, random_kills = random.Random(3), 0, [500, 1500, 2500]

    def step():
        nonlocal handled
        metrics, committed = tasks.app.metrics()["main"], project.notes("committed")
        victims, handled = {note.details[0] for note in committed[handled:]}, len(committed)
        if random_kills and metrics.succeeded > random_kills[0]:
            random_kills.pop(0)
            victims.add(chance.choice(list(workers)))
        for victim in victims & workers.keys():
            workers.pop(victim).signal(signal.SIGKILL)
            replacement = project.worker()
            workers[replacement.pid] = replacement
        return not metrics.items + metrics.queued + metrics.delayed + metrics.in_flight

    until(step, 240)
    with psycopg.connect(postgres) as connection:
        rows = connection.execute("SELECT key, array_agg(n ORDER BY place) FROM effects GROUP BY key").fetchall()
    assert dict(rows) == {str(key): list(range(100)) for key in range(1000)}
    assert len(project.notes("replay")) >= len(project.notes("committed")) >= 3


def test_two_pieces_of_work_in_one_job_need_their_own_steps(connect, harness):
    @harness.app.profile("main", budget=1).task
    def transfer(steps):
        with connect() as connection:
            done = [receipts.once(connection, lambda step=step: effect(connection, step), step=step) for step in steps]
            connection.commit()
        return done

    assert (transfer.call(["debit", "credit"]), effects(connect)) == (["debit", "credit"], 2)
    with pytest.raises(fleet.TaskFailed, match="its own step"):
        transfer.call(["", ""])


def test_a_nested_failure_undoes_the_outer_work_too(connect):
    with connect() as connection:

        def outer():
            effect(connection)
            receipts.once(connection, lambda: effect(connection, KeyError()), Subject("inner", ""))

        with pytest.raises(KeyError):
            receipts.once(connection, outer, ONE)
        connection.commit()
    assert (effects(connect), apply(connect)) == (0, "done")


@pytest.mark.extra
def test_a_pipeline_is_refused(postgres):
    with psycopg.connect(postgres) as connection:
        receipts.setup(connection)
        with pytest.raises(fleet.ConfigError, match="pipeline"), connection.pipeline():
            receipts.once(connection, lambda: 1, ONE)
