"""The body and the signature that Standard Webhooks advises, with nothing in them that names Hermes."""

from webhookd import __version__, jsontext
from webhookd.config.model import Endpoint
from webhookd.formats.base import Format, Render
from webhookd.formats.body import Body

_BESIDE_EXTRA = ("session_id", "tool_name", "tool_input", "truncated")


def _renderer(endpoint: Endpoint) -> Render:
    batched = endpoint.batch is not None
    beside_extra = _BESIDE_EXTRA if endpoint.tenant is None else ()  # a tenant gets `extra` as it was given

    def render(body: Body) -> bytes:
        data = {key: body[key] for key in beside_extra if body.get(key)} | body.get("extra", {})
        # The webhook-id of a batch is the batch's own, so each event in it carries the id to drop repeats by.
        own_id = {"id": body["delivery_id"]} if batched else {}
        sent = {**own_id, "type": body["hook_event_name"], "timestamp": body["occurred_at"], "data": data}
        if "test" in body:
            sent["test"] = True
        return jsontext.dumps(sent)

    def render_data(body: Body) -> bytes:
        return jsontext.dumps(body["extra"] | {"test": True} if "test" in body else body["extra"])

    return render_data if endpoint.data_alone else render


FORMAT = Format(
    renderer=_renderer,
    array_type="application/json",
    defaults=lambda endpoint: {"signature": ("standard",)},
    headers=lambda endpoint: {"User-Agent": f"webhookd/{__version__}"},
    hermes_headers=False,
)
