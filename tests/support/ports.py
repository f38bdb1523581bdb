"""Loopback ports."""

import random
import socket

# Below every system's range for outgoing connections, so that no client can take the port of a
# server that is down for a moment.
_PORTS = range(10_000, 32_000)
_chance = random.SystemRandom()  # unseeded, or parallel test processes would all pick the same port


def free_port():
    """A loopback port that nothing listens on."""
    for port in _chance.sample(_PORTS, 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise RuntimeError("found no free loopback port")


def listening(port):
    """Whether a server that was told to use this loopback port has started."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0
