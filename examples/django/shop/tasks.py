import csv

from asgiref.sync import sync_to_async
from django.core.mail import send_mail
from django.db import OperationalError, connection, transaction
from django.db.models import F

from config.jobs import back_office
from fleet import receipts
from fleet.contrib.django import submit_on_commit

# models.py imports this module too, so each imports the other as a whole.
from shop import models


@back_office.task(timeout=30, retries=5, retry_on=OperationalError)
def fill_order(order_id: int) -> "models.Order.Status":
    """The receipt keeps a job that runs twice, or a second job for the order, from taking the stock twice."""

    def take_stock() -> models.Order.Status:
        order = models.Order.objects.get(pk=order_id)
        in_stock = models.Product.objects.filter(name=order.product.name, stock__gte=order.quantity)
        taken = in_stock.update(stock=F("stock") - order.quantity)
        order.status = status = order.Status.FILLED if taken else order.Status.SOLD_OUT
        order.save()
        return status

    with transaction.atomic():
        # It is outside the receipt, so that it is submitted even if the first run died just after its commit.
        submit_on_commit(confirm_order.options(unique=order_id), order_id)
        return receipts.once(connection, take_stock, receipts.Subject(f"order-{order_id}", "fill"))


@back_office.task(every=60, timeout=30)
def fill_missed_orders() -> None:
    """An order has no job if Redis was down, or the web process died, just after the order's commit."""
    for order_id in models.Order.objects.filter(status=models.Order.Status.PLACED).values_list("pk", flat=True):
        fill_order.options(unique=order_id).submit(order_id)


@back_office.task(timeout=30, retries=5)
async def confirm_order(order_id: int) -> None:
    order = await models.Order.objects.aget(pk=order_id)
    if not order.is_confirmed:
        await sync_to_async(send_mail)(f"Order {order_id}", f"Your order is {order.status}.", None, [order.email])
        await models.Order.objects.filter(pk=order_id).aupdate(is_confirmed=True)


@back_office.task(timeout=300)
def import_prices(text: str) -> int:
    """This manages its transaction by hand, as older code does. A bad line leaves it open, with autocommit off."""
    transaction.set_autocommit(False)
    changed = 0
    for name, cents in csv.reader(text.splitlines()):
        changed += models.Product.objects.filter(name=name).update(cents=int(cents))
    transaction.commit()
    transaction.set_autocommit(True)
    return changed
