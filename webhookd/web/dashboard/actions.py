"""What the dashboard's buttons do. Each ends in a redirect, so that a reload repeats nothing."""

import secrets
from typing import Any

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from webhookd import jsontext
from webhookd.config.model import is_endpoint_id
from webhookd.errors import UsageError
from webhookd.instance import Instance
from webhookd.operations import log, repairs, trial
from webhookd.web.dashboard import filters
from webhookd.web.dashboard.rendering import render, see
from webhookd.web.inputs import Fields, Form, Served, convert, pause_length
from webhookd.web.refusals import Refusal

router = APIRouter()

_TRIALS_KEPT = 20


@router.post("/replay")
def replay(request: Request, instance: Served, fields: Form) -> Response:
    selection, asked = _confirmed(instance, "replay", fields)
    to = fields.get("to") or None
    selection = repairs.without_refused(instance, selection, to)
    if selection.refused:  # The other endpoint was chosen only now, so the question is put again.
        count, chosen = len(selection), filters.chosen(fields)
        values = {
            "count": count,
            "matching": count,
            "confirmed": filters.pack(selection.seqs),
            "filters": chosen,
        }
        how = {"to": to, "new_id": fields.get("new_id")}
        return render(request, "confirm.html", action="replay", selection=selection, how=how, **values)
    ids = repairs.replay(instance, selection, to=to, new_id="new_id" in fields)
    late = log.first_delayed(instance, ids)
    report = {"did": "replay", "count": len(ids), "left": asked - len(ids), "late": late and late.id}
    if "id" in fields:
        return _see_one(request, instance, ids[0] if ids else fields["id"], report)
    where = filters.without_state(filters.chosen(fields)) | ({"endpoint": [to]} if to else {})
    return see(request, "/deliveries", **where, **report)


@router.post("/cancel")
def cancel(request: Request, instance: Served, fields: Form) -> Response:
    selection, asked = _confirmed(instance, "cancel", fields)
    done = repairs.cancel(instance, selection)
    left = asked - done.cancelled - done.being_sent
    report = {"did": "cancel", "count": done.cancelled, "left": left, "sending": done.being_sent}
    if "id" in fields:
        return _see_one(request, instance, fields["id"], report)
    where = filters.without_state(filters.chosen(fields))
    return see(request, "/deliveries", state="cancelled", **where, **report)


@router.post("/dismiss")
def dismiss(request: Request, instance: Served, fields: Form) -> Response:
    selection, asked = _confirmed(instance, "dismiss", fields)
    count = repairs.dismiss(instance, selection)
    report = {"did": "dismiss", "count": count, "left": asked - count}
    if "id" in fields:
        return _see_one(request, instance, fields["id"], report)
    return see(request, "/deliveries", **filters.chosen(fields), **report)


@router.post("/endpoint/pause")
def pause(request: Request, instance: Served, fields: Form) -> Response:
    """A page offers this only while there is no pause, so one that it finds is newer than the page."""
    name, length = fields.get("name", ""), pause_length(fields.get("for") or None)
    done = repairs.pause(instance, name, length, unless_paused=True)
    return see(request, "/endpoint", name=name, did=None if done else "nothing")


@router.post("/endpoint/resume")
def resume(request: Request, instance: Served, fields: Form) -> Response:
    done = repairs.resume(instance, name := fields.get("name", ""), seen=fields.get("pause"))
    has_page = name in instance.config.endpoints or is_endpoint_id(name)
    return (
        see(request, "/endpoint", name=name, did=None if done else "nothing")
        if has_page
        else see(request, "/")
    )


@router.post("/endpoint/test")
async def test(request: Request, instance: Served, fields: Form) -> Response:
    asked = {key: fields.get(key, "") for key in ("name", "event", "tool", "data", "force")}
    try:
        data = jsontext.loads(asked["data"].strip() or "{}")
    except ValueError as error:
        raise UsageError(f"the test's data is not valid JSON: {error}") from None
    extra = convert(data, dict[str, Any])
    if is_endpoint_id(asked["name"]):
        event = trial.made_up_for_tenant(asked["event"], extra)
    else:
        event = trial.made_up(asked["event"], tool=asked["tool"] or None, extra=extra)
    (result,) = await trial.trial(instance, event, endpoint=asked["name"], force=bool(asked["force"]))
    kept, key = request.app.state.trials, secrets.token_hex(16)
    kept[key] = asked, result
    if len(kept) > _TRIALS_KEPT:
        del kept[next(iter(kept))]
    return see(request, "/endpoint/test", result=key)


@router.get("/endpoint/test")
async def test_result(request: Request, result: str) -> Response:
    if result not in request.app.state.trials:
        raise Refusal(404, "this test's result is no longer kept; send another from the endpoint's page")
    asked, found = request.app.state.trials[result]
    return render(request, "trial.html", trial=found, asked=asked)


def _confirmed(instance: Instance, action: filters.Action, fields: Fields) -> tuple[repairs.Selection, int]:
    """Those that the person saw and that are still as they were then, and how many the person saw."""
    if "id" in fields:
        seen = replace(filters.plain(instance, filters.chosen(fields)), ids=(fields["id"],))
        return filters.selection(instance, action, seen), 1
    seqs = filters.unpack(fields.get("confirmed", ""))
    # A delivery does not change because it has since grown older than `since`.
    wanted = replace(filters.wanted(instance, filters.chosen(fields)), since=None)
    matching = filters.selection(instance, action, wanted)
    return replace(matching, seqs=[seq for seq in matching.seqs if seq in seqs]), len(seqs)


def _see_one(request: Request, instance: Instance, id: str, report: dict[str, Any]) -> Response:
    return see(request, f"/deliveries/{log.full_id(instance, id)}", **report)
