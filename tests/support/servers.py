"""Real programs that tests send through, each on a loopback port of its own."""

import json
import os
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx

from tests.support.ports import free_port, listening
from tests.support.programs import need
from tests.support.project import Process
from tests.support.waiting import eventually


@contextmanager
def serving(command, port, log, **options):
    """Run a program until the block ends. It is listening when the block begins."""
    process = Process(list(map(str, command)), log, **options)
    process.origin = f"http://127.0.0.1:{port}"
    try:
        # Phoenix can take more than a minute to start while other tests have the cores.
        eventually(lambda: listening(port) or process.poll() is not None, timeout=400)
        assert process.poll() is None, process.output
        yield process
    finally:
        process.kill()
        process.wait()


def empty_ntfy_cache(folder):
    """Its options. With the cache that ntfy keeps in memory, a read that meets a write gets a 500."""
    file = folder / f"ntfy-{uuid.uuid4().hex}.db"
    return (
        f"--cache-file={file}",
        "--cache-startup-queries=pragma journal_mode = WAL; pragma synchronous = off",
    )


def ntfy_server(folder, *options):
    port, config = free_port(), folder / "ntfy.yml"
    config.write_text(f"listen-http: 127.0.0.1:{port}\n")
    command = [need("ntfy"), "serve", "--config", config, *empty_ntfy_cache(folder), *options]
    return serving(command, port, folder / "ntfy.log")


def ntfy_messages(server, topic):
    answer = httpx.get(f"{server.origin}/{topic}/json?poll=1").raise_for_status()
    return [json.loads(line) for line in answer.content.splitlines()]


def tinyproxy(folder, *lines):
    port, config = free_port(), folder / "tinyproxy.conf"
    config.write_text("\n".join([f"Port {port}", "Listen 127.0.0.1", "LogLevel Connect", *lines, ""]))
    return serving([need("tinyproxy"), "-d", "-c", config], port, folder / "tinyproxy.log")


@contextmanager
def pgbouncer(folder, database_url, *, pool_size=2, **settings):
    """PgBouncer in transaction mode, before that database. Its `url` leads to the database through it."""
    port, config, behind = free_port(), folder / "pgbouncer.ini", urlsplit(database_url)
    login = f"user={behind.username}" + (f" password={behind.password}" if behind.password else "")
    settings = {
        "listen_addr": "127.0.0.1",
        "listen_port": port,
        "unix_socket_dir": "",
        "auth_type": "any",
        "pool_mode": "transaction",
        "default_pool_size": pool_size,
        "server_round_robin": 1,  # so that a client which counts on keeping its session is found out
    } | settings
    config.write_text(
        f"[databases]\n* = host={behind.hostname} port={behind.port or 5432} {login}\n[pgbouncer]\n"
        + "".join(f"{key} = {value}\n" for key, value in settings.items())
    )
    account = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
    with serving([need("pgbouncer"), *account, config], port, folder / "pgbouncer.log") as process:
        process.url = f"postgresql://{behind.username}@127.0.0.1:{port}{behind.path}"
        yield process


@contextmanager
def redis_server(folder):
    port = free_port()
    command = [need("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
    with serving(command, port, folder / "redis.log") as process:
        process.url = f"redis://127.0.0.1:{port}/0"
        yield process
