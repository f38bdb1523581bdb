"""PostgreSQL servers to test on."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.ports import free_port
from tests.support.programs import find, how_to_get
from tests.support.waiting import eventually


class Server:
    """A running server, reached by the URL of a role that may create databases."""

    def __init__(self, url):
        self.url = url

    def create_database(self, copy_of=None):
        """Make a database, empty or as a copy of the one with that URL, and return its URL."""
        name = f"webhookd_test_{uuid.uuid4().hex[:12]}"
        self._execute(f"CREATE DATABASE {name}" + (f" TEMPLATE {_name(copy_of)}" if copy_of else ""))
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{parts.query}" if parts.query else "")

    def drop_database(self, url):
        self._execute(f"DROP DATABASE IF EXISTS {_name(url)} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def _ask(self, query, *parameters):
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(query, parameters).fetchone()[0]


class ThrowawayServer(Server):
    """A server on loopback that exists for the length of a `with` block.

    Unless it is `durable` it never syncs to disk. Its commits still survive `crash`, which is not a
    power loss. With `standby_of` it starts as a copy of that server, and streams from it.
    """

    def __init__(self, *, durable=False, within=None, standby_of=None):
        self._within = within
        self._standby_of = standby_of
        self.port = free_port()
        super().__init__(f"postgresql://postgres@127.0.0.1:{self.port}/postgres")
        self._settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        if not durable:
            self._settings |= {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="webhookd-postgres-", dir=self._within))
        self._data = self._folder / "data"
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.is_running:
            self.crash()
        shutil.rmtree(self._folder)

    @property
    def is_running(self):
        return (self._data / "postmaster.pid").exists()

    @property
    def pid(self):
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def require_password(self, password):
        self._execute(f"ALTER ROLE postgres PASSWORD '{password}'")
        self.stop()
        (self._data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        self.start()

    def offer_tls(self, certificate):
        """`certificate` is trustme's."""
        pem = self._data / "server.pem"
        certificate.private_key_and_cert_chain_pem.write_to_path(pem)
        pem.chmod(0o600)
        if account := _account():
            os.chown(pem, account["user"], account["group"])
        for setting in ("ssl = on", f"ssl_cert_file = '{pem}'", f"ssl_key_file = '{pem}'"):
            self._execute(f"ALTER SYSTEM SET {setting}")
        self.stop()
        self.start()

    def crash(self):
        """Quit with no checkpoint, so that the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    @contextlib.contextmanager
    def recovering(self):
        """Within the block it takes no connections and says why, as it does after a crash."""
        self.stop()
        (self._data / "standby.signal").touch()
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "--options=-c hot_standby=off")
        yield
        self.promote()

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def wait_for_standbys(self):
        """From now on, a commit returns only once a standby has it, and all that came before."""
        eventually(lambda: self._ask("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"))
        self._execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self._execute("SELECT pg_reload_conf()")
        eventually(lambda: self._ask("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"))
        self._execute("COMMENT ON DATABASE postgres IS 'This commit has waited for a standby.'")

    def follow(self, primary):
        """Come back on the same port as a standby of `primary`, without the data that it had."""
        if self.is_running:
            self.crash()
        shutil.rmtree(self._data)
        self._standby_of = primary
        self._create()
        self.start()

    def _create(self):
        if account := _account():
            os.chown(self._folder, account["user"], account["group"])
        if self._standby_of:
            source = f"--dbname={self._standby_of.url}"
            self._run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self._run(
                "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
            )
        with (self._data / "postgresql.conf").open("a") as file:
            file.writelines(f"{key} = '{value}'\n" for key, value in self._settings.items())

    def _run(self, program, *arguments):
        log = self._folder / "log"
        # Not a pipe: on Windows the server would inherit it and hold it open.
        with tempfile.TemporaryFile("w+") as output:
            command = [find(program) or _missing(program), *arguments, "--pgdata", self._data]
            done = subprocess.run(command, cwd=self._folder, stdout=output, stderr=output, **_account())
            if done.returncode:
                output.seek(0)
                raise RuntimeError(
                    f"{program} failed:\n{output.read()}{log.read_text() if log.exists() else ''}"
                )


class Cluster:
    """A primary and a streaming standby, for the length of a `with` block.

    `url` names both, the first primary first, and stays the same through failovers. `primary` and
    `standby` are the servers that have those roles now.
    """

    def __enter__(self):
        with contextlib.ExitStack() as servers:
            self.primary = servers.enter_context(ThrowawayServer())
            self.standby = servers.enter_context(ThrowawayServer(standby_of=self.primary))
            hosts = f"127.0.0.1:{self.primary.port},127.0.0.1:{self.standby.port}"
            self.url = f"postgresql://postgres@{hosts}/postgres"
            self._servers = servers.pop_all()
        return self

    def __exit__(self, *_):
        self._servers.close()

    def catch_up(self):
        """Wait until the standby has everything that the primary has committed so far."""
        position = self.primary._ask("SELECT pg_current_wal_flush_lsn()::text")
        eventually(lambda: self.standby._ask("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position))

    def lag(self):
        """The standby gets what is committed so far and nothing later, which a failover then loses."""
        self.catch_up()
        self.standby._execute("ALTER SYSTEM SET primary_conninfo = ''")
        self.standby._execute("SELECT pg_reload_conf()")
        eventually(lambda: not self.primary._ask("SELECT count(*) FROM pg_stat_replication"))

    def make_synchronous(self):
        """Until the next failover, a commit returns only once the standby has it."""
        self.primary.wait_for_standbys()

    def fail_over(self):
        """Crash the primary and promote the standby. The old primary stays down until `rejoin`."""
        self.primary.crash()
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary

    def rejoin(self):
        """Bring the old primary back at its address, as a standby that takes read-only connections."""
        self.standby.follow(self.primary)


def _account():
    """PostgreSQL refuses to run as root."""
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _missing(program):
    raise RuntimeError(how_to_get(program))


def _name(url):
    return urlsplit(url).path.lstrip("/")
