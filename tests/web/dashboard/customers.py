"""A service with tenants, and a customer who has a link to its portal."""

import html
import re
from html.parser import HTMLParser

import httpx
from msgspec.structs import replace

from tests.support.waiting import eventually
from webhookd.event import to_event
from webhookd.operations import log
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.links import portal_link

MARKUP = "</pre></title></textarea>\"'><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"


class Customer(httpx.Client):
    """It has no token. Paths are those below its link."""

    def __init__(self, service, tenant):
        self.instance, self.tenant = service.instance, tenant
        self.token = portal_link(self.instance, tenant).rpartition("/")[2]
        self.link = f"{service.url}/portal/{self.token}"
        super().__init__(base_url=self.link, follow_redirects=True, timeout=60, trust_env=False, verify=False)

    @property
    def endpoints(self):
        return tenants.list_(self.instance, self.tenant)

    def has_endpoint(self, url, **fields):
        return tenants.create(self.instance, self.tenant, {"url": url, **fields}).id

    def gets_event(self, name="order.paid", **keys):
        """Returns its delivery ids by endpoint."""
        event = replace(to_event({"hook_event_name": name, **keys}, via="python"), tenant=self.tenant)
        return self.instance.accept([event])[0].deliveries

    def wait_for(self, count, state):
        wanted = log.Filter(tenant=self.tenant, state=state)
        eventually(lambda: len(log.deliveries(self.instance, wanted, 1000)) == count, timeout=60)


def text_of(answer):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", answer.text)).split())


def addresses_in(answer):
    """Where each link, form, style and script of the page leads."""
    found = re.findall(r'(?:href|src|action)="([^"#][^"]*)"', answer.text)
    return [str(answer.url.join(html.unescape(each))) for each in found]


class Forms(HTMLParser):
    """A page's POST forms by their address, each with the fields that a browser would send untouched."""

    def __init__(self, answer):
        super().__init__()
        self.page, self.found, self._fields, self._area = answer.url, {}, {}, None
        self.feed(answer.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self._fields = {}
            if given.get("method") == "post":
                self.found.setdefault(str(self.page.join(given["action"])), self._fields)
        elif tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self._fields.setdefault(given["name"], []).append(given.get("value", ""))
        self._area = given["name"] if tag == "textarea" else None

    def handle_data(self, data):
        if self._area:
            self._fields[self._area] = [data.replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        self._area = None


def submit(client, page, action="", **typed):
    """Send the page's first form whose address holds `action`, with these fields changed."""
    address, fields = next(form for form in Forms(page).found.items() if action in form[0])
    return client.post(address, data=fields | typed)
