"""Things in the spool that are not event files."""

import os

import pytest

EVENT = b'{"hook_event_name": "ping"}'


def _misnamed(path):
    with open(os.fsencode(path).replace(b".json", b"\xff.json"), "wb") as file:
        file.write(EVENT)


@pytest.mark.parametrize(
    "make",
    [
        _misnamed,
        os.mkfifo,
        os.mkdir,
        lambda path: os.symlink(path, path),
        lambda path: os.symlink("gone", path),
    ],
    ids=["name not UTF-8", "pipe", "folder", "link loop", "dangling link"],
)
def test_it_is_set_aside_and_holds_up_nothing(rig, receiver, make):
    rig.configure({"url": receiver.url})
    rig.capture({"hook_event_name": "behind"}, via="plugin")
    make(rig.instance.config.spool_dir / "0.json")
    rig.drain()

    assert [delivery.event for delivery in rig.deliveries()] == ["behind"]
    assert rig.project.waiting() == []
    [message] = [each.message for each in rig.status().findings if "set aside" in each.message]
    assert b"not redacted" in message.encode()
