import os

import django

SECRET_KEY = "this example signs nothing"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "config.urls"
INSTALLED_APPS = ["fleet.contrib.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
# Django sets the process's time zone, so its default would put the worker's log in Chicago time.
TIME_ZONE = "UTC"

# Without DEBUG, Django would only mail the cause of a 500 to its admins.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "loggers": {"django.request": {"handlers": ["stderr"], "level": "ERROR"}},
}

# Mail goes to the worker's output.
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
else:
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

# PostgreSQL's client reads the rest from PGHOST, PGUSER and PGPASSWORD.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "shop"),
        "CONN_MAX_AGE": 600,
        # This is for Gunicorn. Fleet checks its jobs' connections in any case.
        "CONN_HEALTH_CHECKS": True,
    }
}
