import functools
import shutil
from types import SimpleNamespace

import pytest

from tests.loopctl.campaign.conftest import lab  # noqa: F401
from tests.loopctl.monitor import campaigns


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """recorded("laser") has the `folder` and the `search` of it. Leave them unchanged."""

    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        return SimpleNamespace(folder=folder, search=getattr(campaigns, name)(folder))

    return make


@pytest.fixture
def copy_of(recorded, tmp_path):
    return lambda name: shutil.copytree(recorded(name).folder, tmp_path / name)
