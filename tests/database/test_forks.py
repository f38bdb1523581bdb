"""An `Outbox` that was made before a fork works in the parent and in each child."""

import os

import psycopg
import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PROGRAM = """
    import ctypes, gc, os, signal, sys, threading, time, warnings
    from webhookd import Outbox

    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    signal.alarm(90)
    fork_in_c = ctypes.PyDLL(None).fork  # As uWSGI does, it runs none of Python's hooks.

    def start(work, fork=os.fork):
        if pid := fork():
            return pid
        signal.alarm(40)
        work()
        gc.collect()
        sys.stdout.flush()
        os._exit(0)

    def finish(*pids):
        assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)

    def stored(outbox):
        return sorted(delivery.event for delivery in outbox.deliveries(limit=1000))
"""
FORKS = pytest.mark.parametrize("fork", ["os.fork", "fork_in_c"])


@FORKS
def test_each_process_gets_its_own_answers_and_stores_its_events(run_program, database_url, fork):
    program = """
        outbox = Outbox(database=URL, endpoints=EVERYTHING, encryption_key="k" * 40)
        for tenant in "abcd":
            outbox.endpoints.create(tenant=tenant, url=f"https://{tenant}.example/")

        def work(tenant):
            for _ in range(20):
                assert [endpoint.tenant for endpoint in outbox.endpoints.list(tenant)] == [tenant]
                outbox.emit(tenant)
            outbox.close()

        children = [start(lambda: work(tenant), eval(FORK)) for tenant in "abc"]
        work("d")
        finish(*children)
        print(*stored(outbox), len({delivery.id for delivery in outbox.deliveries(limit=1000)}))
    """
    assert run_program(PROGRAM, program, URL=database_url, FORK=fork).split() == [*sorted("abcd" * 20), "80"]


@FORKS
def test_a_child_that_closes_the_outbox_and_exits_leaves_the_parents_session(run_program, postgres_url, fork):
    program = """
        import psycopg

        def sessions():
            with psycopg.connect(URL) as admin:
                ours = "datname = current_database() AND query = 'COMMIT'"
                return admin.execute(f"SELECT pid FROM pg_stat_activity WHERE {ours}").fetchall()

        outbox = Outbox(database=URL, endpoints=EVERYTHING)
        outbox.emit("before")
        before = sessions()
        finish(start(lambda: (outbox.close(), sys.exit()), eval(FORK)))
        outbox.emit("after")
        print(len(before), sessions() == before)
    """
    assert run_program(PROGRAM, program, URL=postgres_url, FORK=fork).split() == ["1", "True"]


def test_a_child_does_not_keep_a_killed_parents_session_and_its_locks_alive(run_program, postgres_url):
    program = """
        outbox = Outbox(database=URL, endpoints=EVERYTHING)
        outbox.emit("before")
        print(start(lambda: (os.close(1), os.close(2), time.sleep(100))), flush=True)
        os._exit(0)
    """
    child = int(run_program(PROGRAM, program, URL=postgres_url))
    others = """SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND pid != pg_backend_pid() AND backend_type = 'client backend'"""
    try:
        with psycopg.connect(postgres_url, autocommit=True) as admin:
            eventually(lambda: not admin.execute(others).fetchall(), 15)
    finally:
        os.kill(child, 9)


@FORKS
def test_a_child_holds_sqlites_locks_itself_so_the_parents_close_takes_no_log_away(run_program, fork):
    program = """
        outbox = Outbox(database="outbox.db", endpoints=EVERYTHING)
        outbox.emit("a")
        (has_written, written), (has_closed, closed) = os.pipe(), os.pipe()

        def work():
            outbox.emit("b")
            os.write(written, b".")
            os.read(has_closed, 1)
            print(os.path.exists("outbox.db-wal"))
            outbox.emit("c")

        child = start(work, eval(FORK))
        os.read(has_written, 1)
        outbox.close()
        os.write(closed, b".")
        finish(child)
        print(*stored(outbox))
    """
    assert run_program(PROGRAM, program, FORK=fork).split() == ["True", "a", "b", "c"]


def test_a_fork_may_come_while_other_threads_emit(run_program, project, database_url):
    project.configure({"name": "all", "url": "http://127.0.0.1:9/", "events": "*"}, database=database_url)
    program = """
        outbox, emitted, over = Outbox.from_config(CONFIG), [], threading.Event()

        def keep_emitting():
            while not over.is_set():
                os.utime(CONFIG)  # So the config is read again, which takes a lock too.
                emitted.append(outbox.emit("thread"))

        threads = [threading.Thread(target=keep_emitting, daemon=True) for _ in range(7)]
        for thread in threads:
            thread.start()
        for _ in range(6):
            finish(start(lambda: finish(start(lambda: outbox.emit("child"))) or outbox.emit("child")))
        over.set()
        for thread in threads:
            thread.join()
        count, page = 0, outbox.deliveries(event="thread", limit=1000)
        while page:
            count, page = count + len(page), outbox.deliveries(event="thread", limit=1000, before=page[-1].id)
        print(len(outbox.deliveries(event="child")), count == len(emitted))
    """
    assert run_program(PROGRAM, program, CONFIG=str(project.config_path)).split() == ["12", "True"]


def test_a_fork_may_come_while_another_thread_reads_the_config(run_program, project):
    project.configure({"name": "all", "url": "http://127.0.0.1:9/", "events": "*"})
    program = """
        outbox, reading = Outbox.from_config(CONFIG), threading.Event()

        def slow_disk(event, arguments):
            if event == "open" and str(arguments[0]) == CONFIG and not reading.is_set():
                reading.set()
                time.sleep(0.6)

        edited = open(CONFIG).read().replace('"all"', '"renamed"')
        with open(CONFIG, "w") as file:
            file.write(edited)
        time.sleep(0.5)
        sys.addaudithook(slow_disk)
        threading.Thread(target=outbox.emit, args=["thread"]).start()
        reading.wait()
        finish(start(lambda: time.sleep(0.5) or print(*outbox.emit("child").deliveries)))
    """
    assert run_program(PROGRAM, program, CONFIG=str(project.config_path)).split() == ["renamed"]
