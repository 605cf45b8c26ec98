"""Sets Django up in a process that starts from the Fleet app, as a worker and its children do."""

import weakref

import django
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from fleet import Fleet
from fleet.contrib.django.values import register_values

PACKAGE = "fleet.contrib.django"

set_up_apps: "weakref.WeakSet[Fleet]" = weakref.WeakSet()


def setup(app: Fleet) -> None:
    """Call it on the last line of the module that declares the app and its profiles.

    It sets Django up, unless that has begun already. Django then imports the `tasks` module of each installed app.
    """
    if not isinstance(app, Fleet):
        raise ImproperlyConfigured(f"setup() takes a Fleet app, not {type(app).__name__}")
    if not any(f"{entry}.".startswith(f"{PACKAGE}.") for entry in settings.INSTALLED_APPS):
        raise ImproperlyConfigured(f'add "{PACKAGE}" to INSTALLED_APPS, so that each app\'s tasks.py is imported')
    if app not in set_up_apps:
        set_up_apps.add(app)
        register_values(app)
    # Under a web server or manage.py, it is Django's own set-up that has imported the app, through a models.py.
    if not apps.loading:
        django.setup()
