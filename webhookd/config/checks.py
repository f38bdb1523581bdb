"""The checks and defaults of a config entry that depend on its format, paths and signatures."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from webhookd.config.model import Endpoint, is_endpoint_id
from webhookd.config.signatures import signed_headers
from webhookd.errors import EntryError
from webhookd.filters import CONDITION_KEYS, condition_expression
from webhookd.formats import NAMES, Format, find_format
from webhookd.formats.answers import ANSWER_KEYS
from webhookd.formats.body import KEYS, PERMANENT
from webhookd.formats.request import PER_ATTEMPT, address_templates, plan_for
from webhookd.signing import SCHEMES

_DAY = 24 * 3600.0
_SMALLEST_BODY = 256  # the keys that always stay take about 200 bytes
_HTTP_KEYS = ("method", "headers", "bearer_env", "oauth2", "success_when", "tls", "proxy", "signature")
_NESTED = ("tool_input", "extra", "*")
_STEP = re.compile(r"\*|[^\s*\[\],](?:[^*\[\],]*[^\s*\[\],])?")


def refine(endpoint: Endpoint) -> Endpoint:
    """Check an entry, and fill in its format's defaults. Raises EntryError."""
    if is_endpoint_id(endpoint.name):
        raise EntryError("name", "name looks like the id of a tenant's endpoint; choose another")
    _check_choices("format", [endpoint.format], NAMES)
    shape = find_format(endpoint.format)
    _check_options(endpoint, shape)
    _check_request(endpoint, shape)
    _check_batch(endpoint, shape)
    _check_answer(endpoint)
    _check_signing(endpoint)
    _check_privacy(endpoint)
    defaults = {key: value for key, value in shape.defaults(endpoint).items() if key not in endpoint.keys}
    if endpoint.batch:
        defaults["order"] = "endpoint"  # a batch holds events of any session, so batches go one at a time
        if "expires_after" in defaults:  # or a daily digest would lose the events that had waited longest
            defaults["expires_after"] += _DAY if endpoint.batch.at is not None else endpoint.batch.wait
    refined = dataclasses.replace(endpoint, **defaults) if defaults else endpoint
    plan_for(refined)
    return refined


def _check_options(endpoint: Endpoint, shape: Format) -> None:
    if endpoint.options and not shape.options:
        raise EntryError("options", f"format {endpoint.format} takes no options")
    _check_choices("options", endpoint.options, shape.options)
    if endpoint.template is not None and not shape.takes_template:
        raise EntryError(
            "template", f"format {endpoint.format} takes no template; did you mean `format: template`?"
        )


def _check_request(endpoint: Endpoint, shape: Format) -> None:
    if not shape.http:
        for key in sorted(endpoint.keys.intersection(_HTTP_KEYS)):
            raise EntryError(key, f"format {endpoint.format} makes its own requests, so it takes no {key}")
    if endpoint.method == "GET" and (endpoint.format != "hermes" or endpoint.batch):
        raise EntryError(
            "method", "method GET sends no body, so it takes no format or batch; put values in url"
        )
    if endpoint.success_when:
        from webhookd.formats.templates.expressions import expression

        expression(endpoint.success_when, "success_when", ANSWER_KEYS)


def _check_batch(endpoint: Endpoint, shape: Format) -> None:
    if not endpoint.batch:
        return
    if not (shape.batch_renderer or shape.array_type):
        raise EntryError("batch", f"format {endpoint.format} takes one event in a request; remove batch")
    if endpoint.batch.ndjson and shape.array_type != "application/json":
        raise EntryError(
            "batch", f"batch.ndjson is for the formats hermes and standard, not {endpoint.format}"
        )
    if address_templates(endpoint):
        raise EntryError("batch", "a batch has many events, so url and headers cannot take values from one")
    if endpoint.clear_when_answered:
        raise EntryError(
            "batch", "one alert cannot be cleared from a batch; remove batch or clear_when_answered"
        )


def _check_answer(endpoint: Endpoint) -> None:
    if not endpoint.answer:
        return
    if endpoint.format != "ntfy":
        raise EntryError("answer", f"only ntfy has buttons, so format {endpoint.format} takes no answer")
    if endpoint.batch:
        raise EntryError(
            "answer", "a batch tells of many prompts, so it has no buttons; remove batch or answer"
        )
    if endpoint.oauth2:
        raise EntryError("answer", "a button cannot log in with oauth2; use bearer_env, or remove answer")
    if address_templates(endpoint):
        raise EntryError("answer", "answers are read with the entry's headers, so those cannot be templates")


def _check_signing(endpoint: Endpoint) -> None:
    if "signature" in endpoint.keys:
        authorizes = ["Authorization"] if endpoint.bearer or endpoint.oauth2 else []
        try:
            signed_headers(endpoint.signature, endpoint.headers, [*PER_ATTEMPT, *authorizes])
        except ValueError as error:
            raise EntryError("signature", f"signature: {error}") from None
    if endpoint.secret and not endpoint.signature:
        raise EntryError("signature", f"signature names no scheme; choose from {', '.join(SCHEMES)}")
    for key in ("signature", "previous_secret_env"):
        if key in endpoint.keys and not endpoint.secret:
            raise EntryError(key, f"{key} needs a key to sign with; add secret_env")


def _check_privacy(endpoint: Endpoint) -> None:
    for key, condition in (("when", endpoint.when), ("unless", endpoint.unless)):
        if isinstance(condition, str):
            condition_expression(condition, key)
        else:
            _check_paths(key, (path for clause in condition for path in clause), CONDITION_KEYS)
    _check_paths("fields", endpoint.fields or (), KEYS)
    _check_paths("omit", endpoint.omit, KEYS)
    for path in endpoint.omit:
        if path in PERMANENT:
            raise EntryError("omit", f"omit: {path} is always sent, because receivers depend on it")
    if endpoint.max_body is not None and endpoint.max_body < _SMALLEST_BODY:
        raise EntryError("max_body", f"max_body must be at least {_SMALLEST_BODY} bytes")


def _check_paths(key: str, paths: Iterable[str], roots: Collection[str]) -> None:
    """A path that can never lead anywhere is a mistake, and may let out what it was meant to hold back."""
    for path in paths:
        root, *steps = path.split(".")
        if not all(_STEP.fullmatch(step) for step in (root, *steps)):
            raise EntryError(key, f'{key}: "{path}" is not a dotted path, such as extra.messages.0.content')
        if root not in (*roots, "*"):
            raise EntryError(key, f"{key}: {root} cannot be used here; choose from {', '.join(roots)}")
        if steps and root not in _NESTED:
            raise EntryError(key, f'{key}: "{path}" leads nowhere, because {root} has no keys inside it')


def _check_choices(key: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            guess = get_close_matches(str(name).lower(), known, 1)
            advice = f"did you mean {guess[0]}?" if guess else f"choose from {', '.join(known)}"
            raise EntryError(key, f'{key}: "{name}" is not known; {advice}')
