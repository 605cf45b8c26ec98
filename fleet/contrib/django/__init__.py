"""Fleet in a Django project. Add this package to INSTALLED_APPS, and call `setup(app)`. See docs/guides/django.md."""

from fleet.contrib.django.startup import setup
from fleet.contrib.django.transactions import submit_on_commit

__all__ = ["setup", "submit_on_commit"]
