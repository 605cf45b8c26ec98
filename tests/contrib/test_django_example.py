"""examples/django, run with the commands in its README."""

import contextlib
import json
import re
import shlex
import shutil
from pathlib import Path

import httpx
import pytest

from tests.support.servers import free_port, until

pytestmark = pytest.mark.extra

EXAMPLE = Path(__file__).parents[2] / "examples" / "django"
README = (EXAMPLE / "README.md").read_text()


def command(program):
    return shlex.split(re.search(rf"^\$ ({program} .*?)( &)?$", README, re.MULTILINE)[1])


def answers(web):
    with contextlib.suppress(httpx.TransportError):
        return web.get("/products").is_success


def reschedule(shop, old, new):
    tasks = shop.folder / "shop" / "tasks.py"
    assert old in tasks.read_text()
    tasks.write_text(tasks.read_text().replace(old, new))


@pytest.fixture
def shop(project, postgres, shared_postgres, monkeypatch):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    # Gunicorn keeps a control socket in the home folder.
    places = {"HOME": project.folder, "XDG_RUNTIME_DIR": project.folder, "PGHOST": shared_postgres.folder}
    for name, value in {**places, "PGUSER": "fleet", "PGDATABASE": "postgres"}.items():
        monkeypatch.setenv(name, str(value))
    return project


def test_the_shop_survives_a_restart_and_an_open_transaction_on_every_executor(shop, shared_postgres, app):
    # Its jobs would upset the totals.
    reschedule(shop, "every=60", 'cron="0 0 29 2 *"')
    migrated = shop.run(*command("python"))
    assert migrated.returncode == 0, migrated.stderr
    port = free_port()
    gunicorn = shop.start(*(word.replace("8000", str(port)) for word in command("gunicorn")))

    def order(product="teapot", quantity=2):
        placed = web.post("/orders", data={"product": product, "quantity": quantity, "email": "ann@example.com"})
        assert placed.status_code == 202, placed.text
        return until(lambda: (now := web.get(f"/orders/{placed.json()['id']}").json())["is_confirmed"] and now, 60)

    def upload(prices):
        job_id = web.post("/prices", data={"csv": prices}).json()["id"]
        app.job(job_id).wait(60)
        return web.get(f"/prices/{job_id}").json()

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as web:
        until(lambda: answers(web), 60, "Gunicorn to start")
        filled, price = json.loads(re.search(r'\{"status".*', README)[0]), 2400
        for turn, executor in enumerate(["process", "thread", "async", "pool"], 1):
            # With one slot, each job gets the connection that the last one left.
            worker = shop.start(*command("fleet-worker"), "--slots", 1, SHOP_EXECUTOR=executor)
            assert order() == filled
            assert "'free'" in upload("teapot,1\nmug,free")["error"]
            assert order() == filled
            shared_postgres.restart()
            assert order() == filled
            assert web.get("/products").json()["teapot"] == {"cents": price, "stock": 100 - 6 * turn}
            assert upload(f"teapot,{(price := price + 1)}") == {"state": "succeeded", "error": None}
            worker.stop()
            assert worker.log.count("Your order is filled.") == 3

        totals = app.metrics()["back_office"]
        assert (totals.succeeded, totals.failed, totals.retried) == (28, 4, 0)
        shop.start(*command("fleet-worker"))
        assert order("mug")["status"] == "sold out"
        assert web.post("/orders", data={"product": "nothing"}).status_code == 400
        assert {web.get(f"/prices/{job_id}").status_code for job_id in ("junk", "other:junk")} == {404}
    gunicorn.stop()


def test_an_order_taken_while_redis_is_down_is_filled_once(shop, app, tmp_path):
    reschedule(shop, "every=60", "every=1")
    migrated = shop.run(*command("python"))
    assert migrated.returncode == 0, migrated.stderr
    port = free_port()
    words = (word.replace("8000", str(port)) for word in command("gunicorn"))
    gunicorn = shop.start(*words, FLEET_URL=f"unix://{tmp_path}/none")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as web:
        until(lambda: answers(web), 60, "Gunicorn to start")
        placed = web.post("/orders", data={"product": "teapot", "quantity": 2, "email": "ann@example.com"})
        assert placed.status_code == 202
        order_id = placed.json()["id"]
        assert f"order {order_id} is left for fill_missed_orders: Redis at" in gunicorn.log

        shop.start(*command("fleet-worker"))
        until(lambda: web.get(f"/orders/{order_id}").json()["is_confirmed"], 60, "the order to be found")
        again = shop.run("python", "-c", f"from shop.tasks import fill_order; print(fill_order.call({order_id}))")
        assert again.stdout == "filled\n", again.stderr
        assert web.get("/products").json()["teapot"]["stock"] == 98
    gunicorn.stop()


def test_the_cause_of_a_500_is_logged(shop):
    script = "import config.wsgi, django.test; django.test.Client(False, False, HTTP_HOST='localhost').get('/products')"
    assert 'relation "shop_product" does not exist' in shop.run("python", "-c", script).stderr


def test_the_shops_own_tests(shop):
    done = shop.run("python", "-m", "pytest", "-W", "error")
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
