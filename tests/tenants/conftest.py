import pytest

from tests.support.rig import Rig
from webhookd.signing import new_secret

SETTINGS = {
    "encryption_key_env": "KEY",
    "public_url": "https://shop.example/hooks/",
    # A 400 gives a test a failed delivery.
    "tenants": {"allow_networks": ["127.0.0.0/8"], "allow_http": True, "retry": {"final_statuses": [400]}},
}


def _rig(project, **settings):
    project.dotenv(KEY=new_secret())
    with Rig(project, **SETTINGS | settings) as rig:
        rig.configure()
        yield rig


@pytest.fixture
def rig(project):
    """On SQLite, with no endpoint in its config. Tenants may reach loopback."""
    yield from _rig(project)


@pytest.fixture
def each_rig(project, database_url):
    """The same on each database in turn."""
    yield from _rig(project, database=database_url)
