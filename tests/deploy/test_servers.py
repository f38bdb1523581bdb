"""An application under the servers that fork it, behind a pooler, and on a database that fails over."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from tests.deploy.machines import Load, data, entry, missing, out_of_order
from tests.support.ports import free_port
from tests.support.servers import pgbouncer, redis_server

pytestmark = pytest.mark.slow

# Queues a visit for each argument, and prints the results.
CELERY_CLIENT = """
import json, os, sys, celery
tasks = celery.Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
sent = [tasks.send_task("visit", order) for order in json.loads(sys.argv[1])]
json.dump([task.get(timeout=60) for task in sent], open("visits.json", "w"))
"""


def sign_up(host, receiver, count):
    """Give that many tenants an endpoint each. Returns its id for each tenant."""
    tenants = [f"tenant-{number}" for number in range(count)]
    return {t: host.outbox.endpoints.create(tenant=t, url=f"{receiver.origin}/{t}").id for t in tenants}


def start_gunicorn(host, app, *options, **variables):
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gunicorn", "--preload", "--bind", address, *options, app]
    server = host.launch("gunicorn", *command, **variables)
    server.wait_for("Booting worker")
    server.origin = f"http://{address}"
    return server


def post_all(server, orders):
    with httpx.Client(base_url=server.origin, timeout=60) as client, ThreadPoolExecutor(8) as customers:
        return list(customers.map(lambda order: client.post("/{}/{}".format(*order)), orders))


def arrivals(receiver):
    """Each event's tenant and number, if it came to that tenant's own URL."""
    assert [r.path for r in receiver.requests if r.path != f"/{data(r)['tenant']}"] == []
    return {(data(request)["tenant"], data(request)["n"]) for request in receiver.accepted}


def check_visits(host, receiver, endpoints, orders, visits):
    """Each visit was told of its own tenant alone, and its event then reaches that tenant."""

    def is_right(visit):
        tenant, own = visit["tenant"], endpoints[visit["tenant"]]
        logged = [[tenant, own, visit["receipt"].get(own)]]
        return (visit["endpoints"], list(visit["receipt"]), visit["log"]) == ([own], [own], logged)

    assert [(visit["tenant"], visit["n"]) for visit in visits] == orders
    assert [visit for visit in visits if not is_right(visit)] == []
    assert len({visit["pid"] for visit in visits}) > 1
    host.start_worker()
    assert host.settled(timeout=300) == {"delivered": len(orders)}
    assert arrivals(receiver) == set(orders)


def test_gunicorn_with_preload(machine, database_url, receiver):
    host = machine("host", database_url)
    endpoints = sign_up(host, receiver, 6)
    # Replacing workers makes it fork again, and ends children while others work.
    server = start_gunicorn(host, "shop:wsgi", "--workers=4", "--max-requests=40")
    orders = [(tenant, n) for n in range(50) for tenant in endpoints]

    answers = post_all(server, orders)

    assert {answer.status_code for answer in answers} == {200}, server.output[-3000:]
    check_visits(host, receiver, endpoints, orders, [answer.json() for answer in answers])


def test_celerys_prefork_pool(machine, database_url, receiver, tmp_path):
    host = machine("host", database_url)
    endpoints = sign_up(host, receiver, 6)
    orders = [(tenant, n) for n in range(20) for tenant in endpoints]
    options = ["--pool=prefork", "--concurrency=4", "--without-mingle", "--without-gossip"]

    with redis_server(tmp_path) as redis:
        host.launch(
            "celery",
            sys.executable,
            "-m",
            "celery",
            "--app=shop:tasks",
            "worker",
            *options,
            REDIS_URL=redis.url,
        )
        client = host.launch(
            "client", sys.executable, "-c", CELERY_CLIENT, json.dumps(orders), REDIS_URL=redis.url
        )
        assert client.wait(120) == 0, client.output

    check_visits(host, receiver, endpoints, orders, json.loads((host.path / "visits.json").read_text()))


@pytest.mark.timeout(1200)
def test_sixteen_forked_children_each_list_emit_and_read_a_thousand_times(machine, database_url, receiver):
    host = machine("host", database_url)
    endpoints = sign_up(host, receiver, 16)

    parent = host.launch("forks", sys.executable, "-m", "shop", "forks", 1000, *endpoints)

    assert parent.wait(800) == 0, parent.output[-3000:]
    visits = [each for tenant in endpoints for each in json.loads((host.path / f"{tenant}.json").read_text())]
    check_visits(host, receiver, endpoints, [(t, n) for t in endpoints for n in range(1000)], visits)


def test_django_and_a_worker_behind_pgbouncer_with_two_connections(machine, postgres_url, receiver, tmp_path):
    with (
        pgbouncer(tmp_path, postgres_url, pool_size=2, query_wait_timeout=30) as pooler,
        psycopg.connect(postgres_url, autocommit=True) as direct,
    ):
        direct.execute("CREATE TABLE orders (tenant text, n integer)")
        host = machine("host", pooler.url)
        endpoints = sign_up(host, receiver, 4)
        host.start_worker()
        server = start_gunicorn(
            host, "django_shop:wsgi", "--workers=2", "--threads=4", DATABASE_URL=pooler.url
        )
        orders = [(tenant, n) for n in range(50) for tenant in endpoints]

        answers = post_all(server, orders)

        statuses = [answer.status_code for answer in answers]
        assert statuses == [402 if n % 2 else 201 for _, n in orders], server.output[-3000:]
        paid = {(tenant, n) for tenant, n in orders if n % 2 == 0}
        assert set(direct.execute("SELECT tenant, n FROM orders")) == paid
        assert host.settled() == {"delivered": len(paid)}
        assert arrivals(receiver) == paid


def test_every_accepted_event_arrives_in_order_across_a_failover(machine, cluster, receiver):
    cluster.make_synchronous()
    host = machine("host", cluster.url, entry(receiver))
    host.outbox.endpoints.create(tenant="acme", url=receiver.url)
    worker, load = host.start_worker(), Load(host, "shop")

    def work_a_while():
        load.go_on_for(50)
        receiver.wait_for(len(load.accepted))

    work_a_while()
    cluster.fail_over()
    work_a_while()
    cluster.rejoin()
    cluster.primary.stop()  # All must connect again, and the first host in their URL is now a standby.
    cluster.primary.start()
    work_a_while()
    load.stop()

    assert set(host.settled()) == {"delivered"}
    assert missing([load], receiver.accepted) == set()
    assert out_of_order(receiver.accepted) == {}
    assert worker.stop() == 0
