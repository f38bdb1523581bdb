"""From values to a page, and every address that a page is given.

Jinja escapes all that a template prints, and nothing here returns markup.
"""

import re
import shlex
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from http.client import responses
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from webhookd import __version__
from webhookd.clock import span
from webhookd.config.units import show_size
from webhookd.encoding import visible
from webhookd.health.judge import Finding, about
from webhookd.operations.agents import any_seen
from webhookd.operations.trial import made_up_name
from webhookd.web.dashboard.filters import FLAGS

LONGEST_SHOWN = 100_000  # characters of a body; a browser chokes on many megabytes

_TONES = {
    **dict.fromkeys(("ok", "delivered"), "good"),
    **dict.fromkeys(("pending", "held", "paused", "failing", "unknown", "warning"), "warn"),
    **dict.fromkeys(("failed", "failures", "expired", "down", "misconfigured", "removed", "error"), "bad"),
}
_UNLESS_GIVEN: dict[str, Any] = {"portal": False, "read_only": False, "form_token": None, "labels": {}}
_TAG = re.compile(r"(<textarea.*?</textarea>|<[^>]*>)", re.DOTALL)  # Any other `<` or `>` has been escaped.
_COMMAND_ADVICE = re.compile(r"; [a-z ]+ `webhookd (?:deliveries|replay|resume) .*`$", re.DOTALL)


def render(request: Request, template: str, **values: Any) -> HTMLResponse:
    """One of the operator's pages."""
    # The gate's own refusals come before the app, and show nothing of the instance.
    app = request.scope.get("app")
    return page(
        template,
        instance=app and app.state.instance,
        now=app and app.state.instance.clock.now(),
        form_token=getattr(request.state, "form_token", None),
        read_only=is_read_only(request),
        link=partial(link, request),
        static=link(request, "/static"),
        query=request.query_params,
        **values,
    )


def page(template: str, **values: Any) -> HTMLResponse:
    html = _templates.get_template(template).render(_UNLESS_GIVEN | values)
    return HTMLResponse(html if visible(html) == html else _with_visible_text(html))


def _with_visible_text(html: str) -> str:
    """Attributes and text areas stay as they are, since a form must send back what it was given."""
    pieces = _TAG.split(html.replace("\r\n", "\n"))
    pieces[::2] = map(visible, pieces[::2])
    return "".join(pieces)


def link(request: Request, path: str, /, **query: Any) -> str:
    """Under the prefix at which the service is mounted."""
    return with_query(request.scope.get("root_path", "") + path, query)


def with_query(path: str, query: Mapping[str, Any]) -> str:
    """A list gives its parameter once for each value."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
    return f"{path}?{given}" if given else path


def see(request: Request, path: str, /, **query: Any) -> RedirectResponse:
    return RedirectResponse(link(request, path, **query), 303)


def address(request: Request) -> str:
    """The path and query that were asked for, in the form that `link` takes."""
    query = request.scope["query_string"]
    asked: str = (request.scope["raw_path"] + (b"?" + query if query else b"")).decode(errors="replace")
    return asked.removeprefix(request.scope.get("root_path", ""))


def is_read_only(request: Request) -> bool:
    """Whether it came with a `read` token, or with the session of one."""
    return getattr(request.state, "read_only", False)


def compile_templates() -> None:
    """Or the first visitor would wait for it."""
    for name in _templates.list_templates():
        _templates.get_template(name)


@jinja2.pass_context
def _relative(context: Any, moment: datetime) -> str:
    age = context["now"] - moment.timestamp()
    if abs(age) < 1:
        return "now"
    return f"{span(round(age))} ago" if age > 0 else f"in {span(round(-age))}"


def _indented(body: str) -> str:
    """JSON laid out for reading, with its values as they were written. Other text is left alone."""
    try:
        laid_out = msgspec.json.format(body, indent=2) if len(body) <= LONGEST_SHOWN else body
    except (msgspec.DecodeError, RecursionError):
        return body
    return laid_out if len(laid_out) <= LONGEST_SHOWN else body[:LONGEST_SHOWN]


def _sentence(text: str) -> str:
    """Jinja's `capitalize` would also turn HTTP into http."""
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '?')) else '.'}"


def _without_command(text: str) -> str:
    """For a page that has a button which does the same."""
    return _COMMAND_ADVICE.sub("", text)


def _without_name(finding: Finding) -> str:
    """For a page that shows the endpoint's name apart from the message."""
    return _without_command(finding.message.replace(about(finding.endpoint or ""), "", 1))


_templates = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("webhookd.web.dashboard"), jinja2.PackageLoader("webhookd.tenants")]
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(version=__version__, flags=FLAGS, phrases=responses, longest_shown=LONGEST_SHOWN)
_templates.filters.update(
    has_agents=any_seen,
    indented=_indented,
    made_up_name=made_up_name,
    number="{:,}".format,
    quoted=lambda text: shlex.quote(str.__str__(text)),
    relative=_relative,
    sentence=_sentence,
    size=show_size,
    span=span,
    without_command=_without_command,
    without_name=_without_name,
    tone=lambda word: _TONES.get(word, "idle"),
)
