import pytest

from tests.worker.rig import Rig


@pytest.fixture
def rig(project):
    """On SQLite: for behaviour that no SQL decides."""
    with Rig(project) as rig:
        yield rig


@pytest.fixture
def each_rig(project, database_url):
    """On each database in turn."""
    with Rig(project, database=database_url) as rig:
        yield rig
