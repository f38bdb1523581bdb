def errors(rig):
    found = rig.status()
    messages = [finding.message for finding in found.findings if finding.level == "error"]
    assert found.healthy == (not messages)
    return "\n".join(messages)


def test_a_backlog_with_no_worker_is_unhealthy_until_it_is_delivered(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    assert errors(each_rig) == ""
    each_rig.emit(2)
    each_rig.capture({"hook_event_name": "ping"})
    assert "no worker is running, with 3 waiting" in errors(each_rig)

    each_rig.drain()
    [row] = each_rig.status().endpoints
    assert (errors(each_rig), row.pending, row.delivered) == ("", 0, 3)


def test_a_killed_worker_is_not_counted_as_alive(rig, receiver):
    rig.configure({"url": receiver.url})
    process = rig.project.start("run")
    process.wait_for("worker started", timeout=60)
    assert [worker.pid for worker in rig.status().workers] == [process.pid]

    process.kill()
    process.wait()
    assert rig.status().workers == []


def test_a_failure_counts_against_health_for_an_hour(each_rig, make_receiver):
    each_rig.configure({"url": make_receiver(400).url})
    each_rig.emit()
    each_rig.drain()
    assert "1 failed in the last hour" in errors(each_rig)

    each_rig.advance(3601)
    assert errors(each_rig) == ""


def test_a_failing_endpoint_becomes_an_error_once_its_backlog_is_stuck(rig, make_receiver):
    rig.configure({"url": make_receiver(500).url, "retry": {"first_delay": "1h"}, "order_timeout": "1d"})
    rig.emit()
    rig.start()
    rig.wait_for_attempts(1)
    assert errors(rig) == ""

    rig.advance(301)
    assert "failing, with 1 waiting for up to 5m: HTTP 500" in errors(rig)


def test_a_hold_is_an_error_unless_a_person_meant_it(rig, receiver):
    rig.configure({"url": receiver.url})
    rig.emit()
    rig.pause("ci")
    assert errors(rig) == ""

    rig.configure({"name": "renamed", "url": receiver.url})
    assert '"ci": 1 held: the endpoint is no longer in the config' in errors(rig)


def test_events_that_the_spool_dropped_are_an_error(rig, receiver):
    rig.configure({"url": receiver.url})
    rig.drop_capture()

    assert "could not take 1 event: the spool was full" in errors(rig)
