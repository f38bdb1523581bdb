"""Which certificates an endpoint trusts, and which one it shows."""

import os
import ssl
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import httpx

from webhookd.config import Tls
from webhookd.config.environment import CA_VARIABLES
from webhookd.transports.faults import RouteError


def tls_context(tls: Tls, variables: Mapping[str, str]) -> ssl.SSLContext:
    """Endpoints with the same files share a context, which is slow to make. Raises RouteError."""
    bundles = tuple((name, variables[name]) for name in CA_VARIABLES if variables.get(name))
    paths = (tls.ca_file, tls.cert_file, tls.key_file, *(path for _, path in bundles))
    return _load(tls, bundles, tuple(_version(path) for path in paths if path))


def _version(path: Path | str) -> tuple[int, ...]:
    try:
        stat = os.stat(path)
    except OSError:
        return ()  # loading it says what is wrong
    return stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns


@lru_cache(maxsize=64)
def _load(tls: Tls, bundles: tuple[tuple[str, str], ...], versions: object) -> ssl.SSLContext:
    """`versions` only keys the cache, so that a renewed certificate is loaded."""
    context = _trusting(tls.ca_file, bundles)
    if tls.cert_file:
        try:
            # With no password given, OpenSSL would stop to ask for one at the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password=b"")
        except OSError as error:
            raise RouteError(f"cannot load the client certificate {tls.cert_file}: {_why(error)}") from None
    return context


def _trusting(ca_file: Path | None, bundles: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    source = str(ca_file)
    try:
        if ca_file:
            return ssl.create_default_context(cafile=ca_file)
        context = ssl.create_default_context() if bundles else httpx.create_ssl_context(trust_env=False)
        for name, path in bundles:
            source = f"{name} ({path})"
            if name == "SSL_CERT_DIR" or os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
    except OSError as error:
        raise RouteError(f"cannot load CA certificates from {source}: {_why(error)}") from None
    if not bundles:
        context.load_default_certs()  # a company's CA is in the system's store, not in certifi
    return context


def _why(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return error.strerror or str(error)
    if error.reason == "KEY_VALUES_MISMATCH":
        return "the key is not the certificate's"
    return "it is not in PEM form, or its key is missing or has a password"
