"""An attempt that got no answer, in plain words."""

import errno
import logging
import os
import socket
import ssl
from functools import lru_cache
from http.client import responses
from typing import Self

from webhookd.clock import span
from webhookd.config import Endpoint
from webhookd.outcome import Outcome, Result
from webhookd.transports.response import NotHttp

log = logging.getLogger("webhookd")

# OpenSSL's codes and reasons.
_UNKNOWN_ISSUER = (18, 19, 20, 21)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
_WANTS_CERTIFICATE = ("CERTIFICATE_REQUIRED", "UNKNOWN_CA", "BAD_CERTIFICATE", "CERTIFICATE_EXPIRED")


class RouteError(Exception):
    """The entry's URL, TLS files or proxy cannot be used."""


class NotHttps(Exception):
    """A tenant's URL begins with http://, which the settings do not allow."""


class NotPublic(Exception):
    """A tenant's host has no address that the address rule allows, or none at all."""


class ProxyUnreachable(Exception):
    """The connection to the proxy itself failed, which says nothing of the receiver."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class ProxyRefusal(Exception):
    """The proxy was reached, and gave no tunnel."""

    @classmethod
    def of_status(cls, status: int) -> Self:
        if not status or 200 <= status < 300:
            return cls("it closed the connection, or does not speak HTTP")
        hint = "; check the proxy's user and password" if status == 407 else ""
        return cls(f"{status} {responses.get(status, '')}".rstrip() + hint)


class NoToken(Exception):
    """The OAuth2 token server gave no token. The message says why."""


class NoAnswer(Exception):
    """The request had begun to leave, so the receiver may have it. With no `cause`, it hung up."""

    def __init__(self, cause: Exception | None) -> None:
        self.cause = cause


# TimeoutError and SSLError are OSErrors. A host name with an empty or overlong label is a UnicodeError.
CONNECT_ERRORS = (OSError, UnicodeError, ProxyUnreachable, ProxyRefusal, NotPublic)
FAULTS = (*CONNECT_ERRORS, RouteError, NotHttps, NoToken, NoAnswer)


def explain(error: Exception, endpoint: Endpoint, address: str) -> Outcome:
    """`error` is one of FAULTS, met on the way to `address`."""
    if isinstance(error, NoAnswer):
        if not isinstance(error.cause, ssl.SSLError) or _is_hang_up(error.cause):
            return Outcome(Result.ERROR, detail=_answer_words(error.cause, endpoint.timeout), uncertain=True)
        error = error.cause  # with TLS 1.3, a server refuses our certificate after the request has left
    words = _words if endpoint.tenant is None else _words_for_tenant
    return Outcome(Result.DOWN, detail=words(error, address, endpoint.timeout))


def _words(error: Exception, address: str, timeout: float) -> str:
    if isinstance(error, ProxyUnreachable):
        error = error.cause
    if isinstance(error, RouteError):
        return str(error)
    if isinstance(error, NotHttps):
        return "only a URL that begins with https:// is allowed"
    if isinstance(error, NoToken):
        return f"no token from the OAuth2 token server: {error}"
    if isinstance(error, ssl.SSLError):
        return f"TLS with {address} failed: {_tls_words(error)}{_tls_advice(error)}"
    if isinstance(error, ProxyRefusal):
        return f"cannot connect to {address}, which refused: {error}"
    return f"cannot connect to {address}: {_connect_words(error, timeout)}"


def _words_for_tenant(error: Exception, address: str, timeout: float) -> str:
    """A tenant is told what is wrong on its own side, and nothing of this machine, its network or config."""
    if isinstance(error, ssl.SSLError):
        return f"TLS with {address} failed: {_tls_words(error)}"
    if isinstance(error, NotHttps | NotPublic | socket.gaierror | TimeoutError | ConnectionError):
        return _words(error, address, timeout)
    if isinstance(error, RouteError):
        _warn_once(str(error))
        return "the sender cannot make requests just now"
    if isinstance(error, ProxyUnreachable | ProxyRefusal):
        _warn_once(_words(error, "a receiver through the proxy", timeout))
    return f"cannot connect to {address}"


@lru_cache(maxsize=64)
def _warn_once(words: str) -> None:
    """The attempt's detail leaves the cause out, so the log is where the operator learns of it."""
    log.warning("a tenant's request was not sent: %s", words)


def _is_hang_up(error: ssl.SSLError) -> bool:
    return isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLWantReadError)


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


def _connect_words(error: Exception, timeout: float) -> str:
    if isinstance(error, NotPublic):
        return "it has no public address"
    if isinstance(error, socket.gaierror):
        return "the name was not found in DNS" if error.errno != socket.EAI_AGAIN else "DNS did not answer"
    if isinstance(error, TimeoutError):
        return f"no connection within {span(timeout)}"
    number = getattr(error, "errno", None)
    if number == errno.ECONNREFUSED:
        return "connection refused"
    if number:
        return os.strerror(number).lower()
    return "the connection was closed" if isinstance(error, ConnectionError) else str(error)[:200]


def _answer_words(cause: Exception | None, timeout: float) -> str:
    if isinstance(cause, TimeoutError):
        return f"timed out: no answer within {span(timeout)}"
    if isinstance(cause, NotHttp):
        return f"the answer is not valid HTTP: {cause}"
    if isinstance(cause, ConnectionError):
        return "the receiver reset the connection without answering"
    return "the receiver closed the connection without answering"
