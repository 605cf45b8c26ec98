"""docs/reference/options.md has every option that the code takes."""

import inspect
import re
from pathlib import Path

import click
import pytest

from fleet import Breaker, Fleet, Profile, Scaling, Worker
from fleet.api.windows import WindowTaskOptions
from fleet.cli import worker
from fleet.cli.autoscale import autoscale
from fleet.cli.coordinator import coordinator
from fleet.model.job_options import JobOptions
from fleet.model.settings import PROFILE_CHECKS, ProfileOptions, TaskOptions

PAGE = (Path(__file__).parents[2] / "docs/reference/options.md").read_text()
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))


def keywords(function):
    return {name for name, each in inspect.signature(function).parameters.items() if each.default is not each.empty}


def flags(command):
    options = [each for each in command.params if isinstance(each, click.Option) and each.expose_value]
    return {max(option.opts, key=len) for option in options if not option.hidden}


OPTIONS = {
    "App": keywords(Fleet),
    "Profile": {*PROFILE_CHECKS, *ProfileOptions.__annotations__},
    "Task": set(TaskOptions.__annotations__),
    "External tool": keywords(Profile.command),
    "Window": set(WindowTaskOptions.__annotations__),
    "Job": set(JobOptions.__annotations__),
    "Breaker": keywords(Breaker),
    "Scaling": keywords(Scaling),
    "Worker": flags(worker.main),
    "Autoscaler": flags(autoscale),
    "Coordinator": flags(coordinator),
}


@pytest.mark.parametrize("section", OPTIONS)
def test_every_option_has_a_row(section):
    first_column = "".join(re.findall(r"^\| ([^|]*)", SECTIONS[section], re.MULTILINE))
    assert OPTIONS[section]
    assert OPTIONS[section] - set(re.findall(r"`(.*?)`", first_column)) == set()


def test_the_embedded_workers_options_are_named():
    assert (keywords(Worker) | keywords(Worker.start)) - set(re.findall(r"`(.*?)`", SECTIONS["Worker"])) == set()
