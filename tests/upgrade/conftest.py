from functools import cache

import pytest

from chaos.releases import RELEASED
from tests.upgrade.old_data import OldData
from tests.upgrade.releases import Release


@pytest.fixture(scope="session")
def release_at(tmp_path_factory):
    return cache(lambda commit: Release(commit, tmp_path_factory.mktemp(commit)))


@pytest.fixture(scope="session")
def data_of(tmp_path_factory, release_at):
    return cache(lambda commit: OldData(release_at(commit), tmp_path_factory.mktemp("old-data")))


@pytest.fixture
def old_release(release_at):
    return release_at(RELEASED)


@pytest.fixture
def old_data(data_of):
    return data_of(RELEASED)
