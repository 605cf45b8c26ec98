from typing import Any

import pytest
from django.test import Client

from config.jobs import app
from shop.models import Product


@pytest.mark.django_db
def test_an_order_is_filled_and_confirmed(
    client: Client, fleet_harness: Any, django_capture_on_commit_callbacks: Any, mailoutbox: list[Any]
) -> None:
    harness = fleet_harness(app)
    Product.objects.create(name="saucer", cents=300, stock=5)
    # The test's transaction never commits, so each block stands in for one commit.
    with django_capture_on_commit_callbacks(execute=True):
        order = client.post("/orders", {"product": "saucer", "quantity": 2, "email": "ann@example.com"}).json()
    with django_capture_on_commit_callbacks(execute=True):
        assert harness.drain() == 1
    assert harness.drain() == 1

    assert client.get(f"/orders/{order['id']}").json() == {"status": "filled", "is_confirmed": True}
    assert Product.objects.get(name="saucer").stock == 3
    assert [mail.body for mail in mailoutbox] == ["Your order is filled."]
