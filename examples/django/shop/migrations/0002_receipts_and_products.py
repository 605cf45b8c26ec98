from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from fleet import receipts


def fill(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    receipts.setup(editor.connection)
    products = apps.get_model("shop", "Product").objects
    products.create(name="teapot", cents=2400, stock=100)
    products.create(name="mug", cents=900, stock=1)


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
