"""Django's values, from a producer to a real worker and back. Django is never set up in the process of the tests."""

import textwrap

import pytest

pytestmark = pytest.mark.compat

TASKS = """
import django
from django.conf import settings
from fleet import Fleet

settings.configure(INSTALLED_APPS=["shop", "billing"], ROOT_URLCONF="urls", ALLOWED_HOSTS=["testserver"])
django.setup()

from fleet.contrib.django.values import register_values
import billing.models

app = Fleet()
register_values(app)
main = app.profile("main", budget=2, executor="thread")

@main.task
def echo(value):
    return value

@main.task
def annotated(value, status: billing.models.Status = None):
    return value, status

@main.task
def clean():
    from django.core.exceptions import ValidationError
    raise ValidationError("%(n)s is too many", code="many", params={"n": 3})

# This module is imported after the values were registered.
import shop.forms
"""

MODELS = """
from django.db import models

class Status(models.TextChoices):
    OPEN = "open"

class Order(models.Model):
    class Status(models.IntegerChoices):
        OPEN = 1, "Still open"
"""

PRODUCER = """
import asyncio, sys
import pytest
import fleet, tasks
import billing.models, shop.forms, shop.models
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.test import RequestFactory
from django.urls import reverse_lazy
from django.utils import translation
from django.utils.functional import SimpleLazyObject, lazy
from django.utils.safestring import SafeString, mark_safe
from rest_framework import serializers
from fleet.codec import Classes, Codec
from fleet.errors import DefinitionMismatch

def echo(value):
    return tasks.echo.submit(value).result(30)

def shape(value):
    if isinstance(value, dict):
        return type(value), [(key, shape(item)) for key, item in dict.items(value)]
    return type(value), list(map(shape, value)) if isinstance(value, list) else repr(value)

members = [each.OPEN for each in (shop.models.Status, billing.models.Status, shop.models.Order.Status)]
members.append(shop.forms.Size.SMALL)
assert list(map(id, echo(members))) == list(map(id, members))
assert list(map(id, tasks.annotated.submit(*members[:2]).result(30))) == list(map(id, members[:2]))

class Form(serializers.Serializer):
    id = serializers.IntegerField()
    url = serializers.HyperlinkedIdentityField("order")

def form(*args, **options):
    return Form(*args, context={"request": RequestFactory().get("/")}, **options)

invalid, order = form(data={"id": "x"}), shop.models.Order(id=7)
assert not invalid.is_valid()
query = QueryDict("a=1&a=2&b=%E9", encoding="latin-1")
values = [mark_safe("<b>"), query, query.copy(), form(order).data, form([order], many=True).data, invalid.errors]
assert shape(back := echo(values)) == shape(values) and back == values
assert back[1].urlencode() == query.urlencode()
back[2]["c"] = "3"
with pytest.raises(AttributeError, match="immutable"):
    back[1]["c"] = "3"

required = translation.gettext_lazy("This field is required.")
with translation.override("fr"):
    jobs = [tasks.echo.submit({required: required}), asyncio.run(tasks.echo.aio.submit({required: required}))]
for job in jobs:
    assert shape(job.result(30)) == shape({"Ce champ est obligatoire.": "Ce champ est obligatoire."})
assert shape(echo([reverse_lazy("order", args=[7]), mark_safe(required)])) == shape(["/7", SafeString(required)])

with pytest.raises(ValidationError) as caught:
    tasks.clean.submit().result(30, reraise=[ValidationError])
assert (caught.value.messages, caught.value.code) == (["3 is too many"], "many")

plain = Codec(Classes(), 1000)
for value, advice in [
    (order, "pass its primary key"),
    (SimpleLazyObject(lambda: 1 / 0), "pass its primary key"),
    (shop.models.Order.objects, "pass the primary keys"),
    (shop.models.Order.objects.all(), "pass the primary keys"),
    (lazy(list, list)(), "cannot be serialized"),
    (reverse_lazy("nowhere"), "a lazy string raised NoReverseMatch"),
]:
    for send in (tasks.echo.submit, lambda value: plain.encode(value, "it")):
        with pytest.raises(fleet.EncodeError, match=advice):
            send([value])

# A choices class is looked for only among the modules that are loaded.
data = tasks.echo.definition.codec.encode(members[3], "it").replace(b"shop.forms", b"shop.views")
with pytest.raises(DefinitionMismatch, match="shop.views.Size.*not imported"):
    tasks.echo.definition.codec.decode(data, "it")
assert "shop.views" not in sys.modules
print("all came back")
"""


def test_djangos_values_reach_a_worker_and_come_back(project):
    size = "from django.db import models\nSize = models.TextChoices('Size', 'SMALL', module=__name__)"
    urls = "from django.urls import path\nurlpatterns = [path('<int:pk>', lambda request, pk: None, name='order')]"
    files = {"tasks": TASKS, "producer": PRODUCER, "urls": urls, "shop/forms": size, "shop/views": size}
    for name, source in (files | {"shop/models": MODELS, "billing/models": MODELS}).items():
        (path := project.folder / f"{name}.py").parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(source))
    project.worker()
    done = project.run("python", "producer.py")
    assert done.stdout == "all came back\n", done.stderr
