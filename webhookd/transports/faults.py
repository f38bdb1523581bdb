"""An attempt that got no answer: whether its request left, whose fault that was, and why, in plain words.

Every transport raises httpx's errors. Those in NEVER_LEFT mean that the receiver cannot have the request.
"""

import errno
import logging
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache

import httpx

from webhookd.clock import span
from webhookd.config import Endpoint
from webhookd.errors import ShortageError
from webhookd.outcome import Outcome, Result

log = logging.getLogger("webhookd")

NEVER_LEFT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_TIMEOUTS = (TimeoutError, httpx.TimeoutException)
_SPARE_FILES = 4  # more than a lookup or a TLS handshake opens at once

# OpenSSL's codes and reasons.
_UNKNOWN_ISSUER = (18, 19, 20, 21)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
_WANTS_CERTIFICATE = ("CERTIFICATE_REQUIRED", "UNKNOWN_CA", "BAD_CERTIFICATE", "CERTIFICATE_EXPIRED")


class RouteError(httpx.ConnectError):
    """The entry's URL, TLS files or proxy cannot be used."""


class NotHttps(httpx.ConnectError):
    """A tenant's URL begins with http://, which the settings do not allow."""


class NotPublic(httpx.ConnectError):
    """A tenant's host has no address that the address rule allows, or none at all."""


class NoToken(httpx.ConnectError):
    """The OAuth2 token server gave no token. The message says why."""


class ProxyUnreachable(httpx.ProxyError):
    """The connection to the proxy itself failed, which says nothing of the receiver."""


class NotHttp(httpx.RemoteProtocolError):
    """What came back cannot be read as a response."""


class TransportFault(httpx.TransportError):
    """The application's own transport raised an error that is not one of httpx's."""


_SAY_ENOUGH = (RouteError, NotHttps, NotPublic, NoToken, httpx.ProxyError, NotHttp, TransportFault)


def shortage_behind(error: BaseException) -> ShortageError | None:
    """The error to raise if a request never left for want of something on this machine."""
    for cause in _chain(error):
        if isinstance(cause, ShortageError):
            return ShortageError(*cause.args)
        if isinstance(cause, MemoryError):
            return shortage("out of memory")
        if isinstance(cause, socket.gaierror):  # Its numbers are not errno's.
            return shortage("out of memory") if cause.errno == socket.EAI_MEMORY else None
        if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.errno in SHORTAGES:
            return shortage(os.strerror(cause.errno or 0).lower())
        # OpenSSL reads a folder of CAs during the handshake, and takes one that it cannot open for missing.
        if isinstance(cause, ssl.SSLCertVerificationError):
            return lack_of_files()
    return None


def shortage(words: str) -> ShortageError:
    return ShortageError(f"this machine cannot make a request just now: {words}")


def lack_of_files() -> ShortageError | None:
    """Find out by trying, for libraries that report a file that they could not open as some other failure."""
    try:
        with ExitStack() as sockets:
            for _ in range(_SPARE_FILES):
                sockets.enter_context(socket.socket())
    except OSError as error:
        return shortage_behind(error)
    return None


def explain(error: httpx.TransportError, endpoint: Endpoint, address: str) -> Outcome:
    """What it means for an attempt that `error` was met on the way to `address`."""
    cause = _cause(error)
    # With TLS 1.3, a server refuses our certificate after the request has left, but before it reads it.
    refused = isinstance(cause, ssl.SSLError) and _reason(cause).endswith(_WANTS_CERTIFICATE)
    if not isinstance(error, NEVER_LEFT) and not refused:
        return Outcome(Result.ERROR, detail=_answer_words(cause, endpoint.timeout), uncertain=True)
    words = _words if endpoint.tenant is None else _words_for_tenant
    return Outcome(Result.DOWN, detail=words(cause, address, endpoint.timeout))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it. httpx's transport wraps the system's error in three or four others."""
    while error is not None:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def _cause(error: BaseException) -> BaseException:
    """The outermost of the chain that says what happened."""
    for cause in _chain(error):
        if isinstance(cause, (*_SAY_ENOUGH, *_TIMEOUTS, EOFError, ConnectionError, UnicodeError)):
            return cause
        if isinstance(cause, OSError) and cause.errno:
            return cause
    return error


def _words(error: BaseException, address: str, timeout: float) -> str:
    if isinstance(error, ProxyUnreachable):
        error = _cause(error.__context__ or error)
    if isinstance(error, RouteError):
        return str(error)
    if isinstance(error, NotHttps):
        return "only a URL that begins with https:// is allowed"
    if isinstance(error, NoToken):
        return f"no token from the OAuth2 token server: {error}"
    if isinstance(error, ssl.SSLError):
        return f"TLS with {address} failed: {_tls_words(error)}{_tls_advice(error)}"
    if isinstance(error, httpx.ProxyError):
        return f"cannot connect to {address}, which refused: {error}"
    return f"cannot connect to {address}: {_connect_words(error, timeout)}"


def _words_for_tenant(error: BaseException, address: str, timeout: float) -> str:
    """A tenant is told what is wrong on its own side, and nothing of this machine, its network or config."""
    if isinstance(error, ssl.SSLError):
        return f"TLS with {address} failed: {_tls_words(error)}"
    if isinstance(error, (NotHttps, NotPublic, socket.gaierror, ConnectionError, *_TIMEOUTS)):
        return _words(error, address, timeout)
    if isinstance(error, RouteError):
        _warn_once(str(error))
        return "the sender cannot make requests just now"
    if isinstance(error, httpx.ProxyError):
        _warn_once(_words(error, "a receiver through the proxy", timeout))
    return f"cannot connect to {address}"


@lru_cache(maxsize=64)
def _warn_once(words: str) -> None:
    """The attempt's detail leaves the cause out, so the log is where the operator learns of it."""
    log.warning("a tenant's request was not sent: %s", words)


def _tls_words(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    reason = _reason(error)
    if reason in _NOT_TLS:
        return "it does not speak TLS"
    if reason.endswith(_WANTS_CERTIFICATE):
        return "it wants a client certificate that it trusts"
    return reason.lower().replace("_", " ")


def _tls_advice(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "; for a private CA, set tls.ca_file" if error.verify_code in _UNKNOWN_ISSUER else ""
    if _reason(error) in _NOT_TLS:
        return "; should the URL begin with http://?"
    return "; check tls.cert_file" if _reason(error).endswith(_WANTS_CERTIFICATE) else ""


def _reason(error: ssl.SSLError) -> str:
    return getattr(error, "reason", None) or "the connection was closed"


def _connect_words(error: BaseException, timeout: float) -> str:
    if isinstance(error, NotPublic):
        return "it has no public address"
    if isinstance(error, socket.gaierror):
        return "the name was not found in DNS" if error.errno != socket.EAI_AGAIN else "DNS did not answer"
    if isinstance(error, _TIMEOUTS):
        return f"no connection within {span(timeout)}"
    number = getattr(error, "errno", None)
    if number == errno.ECONNREFUSED:
        return "connection refused"
    if number:
        return os.strerror(number).lower()
    return "the connection was closed" if isinstance(error, ConnectionError) else str(error)[:200]


def _answer_words(cause: BaseException, timeout: float) -> str:
    if isinstance(cause, _TIMEOUTS):
        return f"timed out: no answer within {span(timeout)}"
    if isinstance(cause, NotHttp):
        return f"the answer is not valid HTTP: {cause}"
    if isinstance(cause, httpx.RemoteProtocolError) and "disconnected" not in str(cause):
        return "the answer is not valid HTTP"  # httpx's own words would quote it
    if isinstance(cause, ConnectionError):
        return "the receiver reset the connection without answering"
    if isinstance(cause, TransportFault):
        return str(cause)
    return "the receiver closed the connection without answering"
