"""`python -m fleet` is the `fleet` command."""

from fleet.cli.main import main

main(prog_name="fleet")
