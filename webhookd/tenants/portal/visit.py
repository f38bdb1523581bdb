"""One tenant's request, whichever framework it came through, and what every answer to it has."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from starlette.responses import RedirectResponse, Response

from webhookd.config.model import EventType, Portal
from webhookd.instance import Instance
from webhookd.tenants import endpoints as tenants
from webhookd.tenants import event_types
from webhookd.tenants.portal.verifying import Verifying
from webhookd.web.dashboard.rendering import page, with_query
from webhookd.web.inputs import Fields
from webhookd.web.refusals import Refusal

log = logging.getLogger("webhookd")


@dataclass
class Visit:
    """Its addresses are relative, so they hold under any prefix, also one that a proxy strips."""

    instance: Instance
    tenant: str
    path: str  # below the portal's first page, which is "/"
    query: Fields
    fields: Fields
    home: str  # the address of the first page, with its slash
    static: str
    form_token: str | None = None

    @cached_property
    def endpoints(self) -> dict[str, tenants.TenantEndpoint]:
        return {each.id: each for each in tenants.list_(self.instance, self.tenant)}

    @cached_property
    def offered(self) -> Mapping[str, EventType]:
        return event_types.offered(self.instance, self.tenant)

    @property
    def labels(self) -> dict[str, str]:
        """What to call each endpoint, since its id tells a person nothing."""
        return {id: e.description or e.url.removeprefix("https://") or id for id, e in self.endpoints.items()}

    def named_endpoint(self) -> tenants.TenantEndpoint:
        return tenants.get(self.instance, self.query.get("name") or self.fields.get("name", ""), self.tenant)

    def link(self, path: str, /, **query: Any) -> str:
        return with_query(self.home + path.removeprefix("/"), query)

    def see(self, path: str, /, **query: Any) -> Response:
        return RedirectResponse(self.link(path, **query), 303)

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        values |= {"link": self.link, "query": self.query, "form_token": self.form_token}
        values["verifying"] = Verifying.under(self.instance.config.settings.tenants)
        look = self.instance.config.settings.portal
        return _page(look, template, status, static=self.static, now=self.instance.clock.now(), **values)

    def explain(self, refusal: Refusal) -> Response:
        if refusal.status >= 500:
            return closed(self.instance.config.settings.portal, self.static, refusal)
        response = self.render("error.html", refusal.status, refusal=refusal)
        response.headers.update(refusal.headers)
        return response


def closed(look: Portal, static: str, refusal: Refusal) -> Response:
    """A page that shows nothing of any tenant.

    What is not the tenant's fault may name a setting or the database, so only the log has its text.
    """
    if refusal.status >= 500:
        log.warning("the portal could not answer: %s", refusal)
    response = _page(look, "portal/closed.html", refusal.status, static=static, status=refusal.status)
    response.headers.update(refusal.headers)
    return response


def way_up(path: str) -> str:
    """The relative address of `/`, from a page at this path."""
    return "../" * (path.count("/") - 1) or "./"


def _page(look: Portal, template: str, status: int, /, **values: Any) -> Response:
    """The template is not given the instance, so it cannot show anything of the service by mistake."""
    response = page(template, portal=look, **values)
    response.status_code = status
    response.headers["content-security-policy"] = _policy(look)
    return response


def _policy(look: Portal) -> str:
    """The stylesheet may bring fonts, images and further styles from its own host."""
    sheet = urlsplit(look.stylesheet or "")
    hosts = f"'self' {sheet.scheme}://{sheet.netloc}" if sheet.netloc else "'self'"
    return (
        f"default-src 'none'; script-src 'self'; style-src {hosts}; img-src {hosts} data:; "
        f"font-src {hosts} data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    )
