"""A small Django project on SQLite, set up as docs/guides/django.md says."""

import textwrap

FILES = {
    "manage.py": """
        import os
        from django.core.management import execute_from_command_line

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
        execute_from_command_line()
    """,
    "pytest.ini": """
        [pytest]
        DJANGO_SETTINGS_MODULE = config.settings
    """,
    "config/__init__.py": "",
    "config/settings.py": """
        SECRET_KEY = "none"
        INSTALLED_APPS = ["fleet.contrib.django", "shop", "news"]
        DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
        DATABASES = {
            alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{alias}.db"} for alias in ("default", "other")
        }
    """,
    "config/jobs.py": """
        import os
        from fleet import Fleet
        from fleet.contrib.django import setup

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
        app = Fleet()
        work = app.profile("work", budget=1)
        mail = app.profile("mail", budget=2, executor="async")
        setup(app)
    """,
    "shop/__init__.py": "",
    "shop/models.py": """
        from django.db import models
        from shop.tasks import count

        class Row(models.Model):
            text = models.TextField(unique=True)
    """,
    "shop/tasks.py": """
        import sys
        from config.jobs import work
        from shop import models

        @work.task(timeout=30)
        def count(value):
            return models.Row.objects.count(), value, hasattr(sys, "only_in_the_caller")
    """,
    "news/__init__.py": "",
    # Nothing imports this one.
    "news/tasks.py": """
        from config.jobs import mail
        from shop.models import Row

        @mail.task
        async def add(text):
            await Row.objects.acreate(text=text)
            return await Row.objects.acount()
    """,
}


def write(project, files):
    """Adds each text to the end of its file."""
    for name, text in files.items():
        (path := project.folder / name).parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(textwrap.dedent(text))


def python(project, *args, **env):
    done = project.run("python", *args, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell(project, script, *options):
    return python(project, "manage.py", "shell", "-v", 0, *options, "-c", textwrap.dedent(script))
