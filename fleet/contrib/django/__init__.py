"""Fleet in a Django project. See docs/django.md."""
