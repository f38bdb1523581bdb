import pytest

from tests.worker.conftest import each_rig, rig
from webhookd.clock import Clock
from webhookd.outbox import Database

__all__ = ["each_rig", "rig"]


@pytest.fixture
def database(database_url):
    database = Database(database_url, "mine", Clock())
    yield database
    database.close()
