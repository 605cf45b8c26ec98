"""The entry in INSTALLED_APPS, which finds the project's tasks once its models are loaded."""

import sys

from django.apps import AppConfig, apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from fleet.contrib.django.startup import PACKAGE


class FleetConfig(AppConfig):
    name = PACKAGE
    label = "fleet"

    def ready(self) -> None:
        autodiscover_modules("tasks")
        if "django.tasks" in sys.modules and len(getattr(settings, "TASKS", ())) > 1:
            from fleet.contrib.django.backend import declare_on_every_backend

            declare_on_every_backend(sys.modules.get(f"{each.name}.tasks") for each in apps.get_app_configs())
