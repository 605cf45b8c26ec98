from django.db import models, transaction

from fleet.contrib.django import submit_on_commit
from shop import tasks


class Product(models.Model):
    name = models.SlugField(primary_key=True)
    cents = models.PositiveIntegerField()
    stock = models.PositiveIntegerField()


class Order(models.Model):
    class Status(models.TextChoices):
        PLACED = "placed"
        FILLED = "filled"
        SOLD_OUT = "sold out"

    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveSmallIntegerField()
    email = models.EmailField()
    status = models.CharField(max_length=10, choices=Status, default=Status.PLACED)
    is_confirmed = models.BooleanField(default=False)

    @transaction.atomic
    def place(self) -> None:
        self.save()
        submit_on_commit(tasks.fill_order.options(unique=self.pk), self.pk)
