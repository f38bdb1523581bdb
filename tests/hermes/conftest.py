import contextlib
import os
from pathlib import Path

import pytest

from tests.hermes.home import Home
from tests.hermes.model import answer


@pytest.fixture
def model(make_receiver):
    return make_receiver(answer)


@pytest.fixture
def make_home(isolated_environment, model):
    """Make Hermes homes. Every Hermes and worker that runs in one ends with the test."""
    with contextlib.ExitStack() as homes:
        yield lambda path, model=model: homes.enter_context(Home(path, model))


@pytest.fixture
def home(make_home):
    return make_home(Path(os.environ["HERMES_HOME"]))
