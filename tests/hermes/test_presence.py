import subprocess
import sys

from webhookd import presence


def test_a_worker_is_alive_for_the_length_of_its_block_and_leaves_no_trace(tmp_path):
    assert not presence.anyone_alive(tmp_path)
    with presence.present(tmp_path, 1):
        with presence.present(tmp_path, 2):
            assert presence.departed(tmp_path) == []
        assert presence.anyone_alive(tmp_path)

    assert not presence.anyone_alive(tmp_path)
    assert list((tmp_path / "workers").iterdir()) == []


def test_a_killed_worker_has_departed_until_it_is_forgotten(tmp_path):
    code = f"from webhookd import presence\nwith presence.present({str(tmp_path)!r}, 7): input('here')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as worker:
        assert worker.stdout.read(4) == b"here"
        assert (presence.anyone_alive(tmp_path), presence.departed(tmp_path)) == (True, [])
        worker.kill()

    assert (presence.anyone_alive(tmp_path), presence.departed(tmp_path)) == (False, [7])
    presence.forget(tmp_path, 7)
    assert presence.departed(tmp_path) == []


def test_a_worker_that_is_arriving_and_a_stray_file_have_not_departed(tmp_path):
    (tmp_path / "workers").mkdir()
    (tmp_path / "workers" / "3").touch()
    (tmp_path / "workers" / ".DS_Store").write_text("x")

    assert presence.departed(tmp_path) == []


def test_a_forked_child_does_not_keep_its_dead_parent_alive(tmp_path):
    code = f"""if True:
        import os
        from webhookd import presence
        with presence.present({str(tmp_path)!r}, 7):
            input("" if os.fork() else "here")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as worker:
        assert worker.stdout.read(4) == b"here"
        assert presence.anyone_alive(tmp_path)
        worker.kill()
        worker.wait()

        assert (presence.anyone_alive(tmp_path), presence.departed(tmp_path)) == (False, [7])


def test_a_forked_child_that_ends_leaves_its_parent_alive(tmp_path):
    code = f"""if True:
        import os, sys
        from webhookd import presence
        with presence.present({str(tmp_path)!r}, 7):
            os.fork() or sys.exit()
            os.wait()
            print(presence.anyone_alive({str(tmp_path)!r}))
    """

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"True\n"


def test_a_turn_that_a_forked_child_begins_ends_with_that_child(tmp_path):
    code = f"""if True:
        import os
        from webhookd.agents import openturns
        turns = openturns.OpenTurns({str(tmp_path)!r})
        turns.begin("parent", 1, "default")
        if not os.fork():
            turns.begin("child", 2, "default")
            os._exit(0)
        os.wait()
        openturns.report_abandoned({str(tmp_path)!r})
    """
    subprocess.run([sys.executable, "-c", code], check=True)

    written = b"".join(path.read_bytes() for path in (tmp_path / "spool").rglob("*") if path.is_file())
    assert (b'"child"' in written, b'"parent"' in written) == (True, False)
