import contextlib
import gc
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest
from hypothesis import HealthCheck, settings, strategies

sys.dont_write_bytecode = False  # compiling webhookd and the tests again would cost each run ten seconds
pytest.register_assert_rewrite("tests.support", "tests.web.served")

from tests.support import forked, quick  # noqa: E402
from tests.support.postgres import Cluster, Server, ThrowawayServer  # noqa: E402
from tests.support.programs import find, how_to_get, leave_out_if_quick, need  # noqa: E402
from tests.support.project import PYTHON_VARIABLES, Project  # noqa: E402
from tests.support.receiver import Receiver  # noqa: E402
from tests.support.servers import pgbouncer  # noqa: E402

pytest_plugins = [f"tests.support.{name}" for name in ("entries", "migrations", "quick", "rig", "timeouts")]

GIVEN_POSTGRES = os.environ.get("WEBHOOKD_TEST_POSTGRES")
IN_CI = bool(os.environ.get("CI"))

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("long", settings.get_profile("repeatable"), max_examples=5000)
settings.load_profile("repeatable")


def pytest_configure():
    # A script's background job ignores Ctrl-C, and would pass that on to the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(PYTHON_VARIABLES)
    forked.enable()
    if "TMPDIR" not in os.environ and _suits_tests(memory := Path("/dev/shm")):
        os.environ["TMPDIR"] = tempfile.tempdir = str(memory)  # there, a sync does not wait for a disk


def pytest_collection_finish():
    """A full garbage collection that looked at all of these modules would stop every thread for a second."""
    # On its first use, Hypothesis asks the collector about an object of its own, which must not be frozen.
    hypothesis.find(strategies.none(), lambda _: True)
    gc.collect()
    gc.freeze()


def _suits_tests(folder):
    """Containers often make this folder small, or forbid running programs from it."""
    if sys.platform != "linux" or not os.access(folder, os.W_OK):
        return False
    return shutil.disk_usage(folder).free > 8 * 2**30 and not os.statvfs(folder).f_flag & os.ST_NOEXEC


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail") and not quick.is_left_out(report):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skipped test. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, _homes):
    """Keep tests away from the developer's home, Hermes, webhookd and proxies."""
    for name in list(os.environ):
        if name.startswith(("WEBHOOKD_", "HERMES_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    home = Path(tempfile.mkdtemp(dir=_homes))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("HERMES_HOME", str(home / ".hermes"))


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as project:
        yield project


@pytest.fixture
def make_receiver():
    """Start receivers, with the arguments of `Receiver`."""
    with contextlib.ExitStack() as started:
        yield lambda *args, **options: started.enter_context(Receiver(*args, **options))


@pytest.fixture
def receiver(make_receiver):
    return make_receiver()


@pytest.fixture(scope="session")
def postgres_server():
    """The server that tests share."""
    leave_out_if_quick()
    if GIVEN_POSTGRES:
        yield Server(GIVEN_POSTGRES)
        return
    if not find("initdb"):
        pytest.skip(f"{how_to_get('initdb')}, or set WEBHOOKD_TEST_POSTGRES to a server's URL")
    with ThrowawayServer() as server:
        yield server


@pytest.fixture
def own_postgres():
    """A server for one test, which may stop, crash and restart it."""
    need("initdb")
    with ThrowawayServer() as server:
        yield server


@pytest.fixture
def cluster():
    """A primary and a streaming standby for one test, which may fail over."""
    need("pg_basebackup")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres_server):
    """An empty PostgreSQL database."""
    url = postgres_server.create_database()
    yield url
    postgres_server.drop_database(url)


@pytest.fixture
def pgbouncer_url(postgres_url, tmp_path):
    """`postgres_url` through PgBouncer in transaction mode, with a pool of two connections."""
    with pgbouncer(tmp_path, postgres_url) as pooler:
        yield pooler.url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{(tmp_path / 'outbox.db').as_posix()}"
