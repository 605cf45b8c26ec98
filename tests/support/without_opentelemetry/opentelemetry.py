"""With this folder on PYTHONPATH, a process runs as if OpenTelemetry were not installed."""

raise ModuleNotFoundError("this test has no OpenTelemetry; see NEED_OPENTELEMETRY in tests/conftest.py", name=__name__)
