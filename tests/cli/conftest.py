import pytest
from click.testing import CliRunner

from fleet.cli.main import main


@pytest.fixture
def run(server):
    """Runs a `fleet` command in this process, and returns all that it printed."""

    def run(*arguments, status=0, stdin=None):
        done = CliRunner().invoke(main, [*arguments, "--url", server.url], stdin, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return run
