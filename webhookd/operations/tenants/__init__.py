"""What Python, the HTTP API, the commands and the portal do with tenants.

A UsageError from here, such as a FieldError or a NotFoundError, may be shown to the tenant. Any other error
is for the operator, since it may name a setting or the database.
"""

from webhookd.event import check_tenant
from webhookd.operations.tenants.endpoints import create, delete, get, list_, rotate_secret, update
from webhookd.operations.tenants.erasing import Erased, erase
from webhookd.operations.tenants.keys import key_problem, rekey
from webhookd.operations.tenants.links import portal_link, tenant_of_link
from webhookd.operations.tenants.shown import HIDDEN, TenantEndpoint

__all__ = [
    "HIDDEN",
    "Erased",
    "TenantEndpoint",
    "check_tenant",
    "create",
    "delete",
    "erase",
    "get",
    "key_problem",
    "list_",
    "portal_link",
    "rekey",
    "rotate_secret",
    "tenant_of_link",
    "update",
]
