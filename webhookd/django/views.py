"""The tenants' portal, as views of a Django project."""

from collections.abc import Callable
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import include, path
from django.views.decorators.csrf import csrf_exempt

if TYPE_CHECKING:
    from webhookd.api import Outbox


def portal(*, tenant: Callable[[Any], object], outbox: "Outbox | None" = None) -> Any:
    """For `path("webhooks/", portal(tenant=...))`. Its first page is `reverse("webhookd-portal")`.

    `tenant` takes the request and returns the tenant's id, or None for a 403. `outbox` is the project's own
    unless another is given.
    """
    if not callable(tenant):
        raise TypeError("tenant must be a function that takes the request and returns a tenant's id")

    def tenant_of(request: HttpRequest) -> object:
        named = tenant(request)
        return async_to_sync(_awaited)(named) if isawaitable(named) else named

    # The portal checks its forms itself: Django's token does not say for which tenant a form was opened.
    def view(request: HttpRequest, /, webhookd_page: str = "", **_: object) -> HttpResponse:
        # Imported late, since every management command loads the URLs.
        from webhookd import django as app
        from webhookd.tenants.portal.mounted import Asked, Fields

        asked = Asked(
            request.method or "GET",
            f"/{webhookd_page}",
            request.META.get("QUERY_STRING", ""),
            request.headers,
            Fields([(name, value) for name, values in request.POST.lists() for value in values]),
            # Django's test client sets this, unless it was made with `enforce_csrf_checks`.
            needs_token=not getattr(request, "_dont_enforce_csrf_checks", False),
        )
        mounted = (app.outbox if outbox is None else outbox).portal(tenant=tenant_of)
        answer = mounted.answer(asked, request, PermissionDenied, Http404)
        headers = dict(answer.headers)
        if location := headers.pop("location", None):  # The test client follows no other kind.
            return HttpResponseRedirect(location, status=answer.status_code, headers=headers)
        return HttpResponse(answer.body, status=answer.status_code, headers=headers)

    # Each of the portal's steps commits by itself, so that no lock is held while a test waits for its answer.
    for alias in connections:
        transaction.non_atomic_requests(alias)(view)
    exempt = csrf_exempt(view)
    return include([path("", exempt, name="webhookd-portal"), path("<path:webhookd_page>", exempt)])


async def _awaited(result: Any) -> object:
    return await result
