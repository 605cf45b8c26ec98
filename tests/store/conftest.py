import pytest


@pytest.fixture(scope="session")
def lua_folder(tmp_path_factory):
    """For changed copies of Lua modules. All tests share it, since scripts are cached by their modules' paths."""
    return tmp_path_factory.mktemp("lua")
