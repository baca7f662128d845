import contextlib
import os
import zipfile
from pathlib import Path

import pytest

from tests.interop.paddle.legacy import Paddle, run_here
from tests.interop.paddle.record import NETWORKS


def setting(name, meaning):
    return os.environ.get(name) or pytest.skip(f"{name} does not name {meaning}")


@pytest.fixture(scope="session")
def published():
    return Path(setting("OPDEF_TEST_PADDLE_FILES", "a folder of published Paddle models"))


@pytest.fixture(scope="session")
def networks(tmp_path_factory):
    """What networks.py exported, in a folder for each release."""
    with zipfile.ZipFile(NETWORKS) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("networks"))
    return folder


@pytest.fixture(scope="session")
def paddle():
    interpreter = setting("OPDEF_TEST_PADDLE_PYTHON", "an interpreter that has Paddle 2.6.2")
    with contextlib.closing(Paddle(interpreter)) as process:
        yield process


@pytest.fixture(scope="session")
def paddle3():
    interpreter = setting("OPDEF_TEST_PADDLE3_PYTHON", "an interpreter that has Paddle 3.3")
    with contextlib.closing(Paddle(interpreter)) as process:
        yield process


@pytest.fixture(params=["here", "in Paddle"])
def run_file(request):
    """Runs a graph on a feed."""
    return run_here if request.param == "here" else request.getfixturevalue("paddle").run
