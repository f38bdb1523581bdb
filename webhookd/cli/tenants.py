"""What `add`, `remove` and `list` do with `--tenant`."""

import shlex
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from webhookd.cli.options import confirm, open_instance
from webhookd.cli.output import NOTE, Table, plural, print_json, say
from webhookd.config.kinds import FLAGS
from webhookd.config.urls import show_url
from webhookd.errors import NotFoundError, UsageError
from webhookd.operations import repairs
from webhookd.operations.log import Filter
from webhookd.tenants import endpoints as tenants


def add(tenant: str, fields: dict[str, Any], config: Path | None, profile: str | None) -> str:
    """Returns the new endpoint's id."""
    if isinstance(flag := fields.get("enabled"), str):  # `--set` gives every value as text.
        fields["enabled"] = FLAGS.get(flag.lower(), flag)
    with open_instance(config, profile) as instance:
        endpoint = tenants.create(instance, tenant, fields)
    say(f'Added {endpoint.id} for tenant "{tenant}", with the events {", ".join(endpoint.events)}')
    say(f"Its secret is shown only this once: {endpoint.secret}")
    return endpoint.id


def remove(tenant: str, name: str, yes: bool, config: Path | None, profile: str | None) -> None:
    with open_instance(config, profile) as instance:
        theirs = tenants.list_(instance, tenant)
        found = [each.id for each in theirs if each.id == name] or [
            each.id for each in theirs if name and each.description == name
        ]
        hint = f"`webhookd list --tenant {shlex.quote(tenant)}` shows the ids"
        if not found:
            raise NotFoundError(f'tenant "{tenant}" has no endpoint "{name}"; {hint}')
        if len(found) > 1:
            raise UsageError(f'{len(found)} endpoints are described as "{name}"; {hint}')
        if pending := len(repairs.to_cancel(instance, Filter(endpoint=found[0]))):
            confirm(f"Delete {found[0]}, and cancel its {plural(pending, 'pending delivery')}?", yes)
        cancelled = tenants.delete(instance, found[0], tenant)
    say(f"Deleted {found[0]}" + (f", and cancelled {plural(cancelled, 'delivery')}." if cancelled else "."))


def list_(tenant: str, json: bool, config: Path | None, profile: str | None) -> None:
    with open_instance(config, profile) as instance:
        found = [replace(each, url=show_url(each.url)) for each in tenants.list_(instance, tenant)]
    if json:
        print_json(found)
    elif found:
        Table("id", "description", "url", "events", NOTE, fold=("description", "url", "events")).print(
            [
                each.id,
                each.description,
                each.url,
                ", ".join(each.events),
                each.problem or each.disabled_reason or "",
            ]
            for each in found
        )
    else:
        say(f'Tenant "{tenant}" has no endpoints.', err=True)
    if any(each.problem for each in found):
        say("`webhookd doctor` says how to make them readable again.", err=True)
