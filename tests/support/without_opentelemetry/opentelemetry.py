"""With this folder on PYTHONPATH, a process runs as if OpenTelemetry were not installed."""

raise ModuleNotFoundError("only the tests in tests/contrib have OpenTelemetry; see tests/conftest.py", name=__name__)
