"""Why nothing can go to an endpoint until a person acts."""

import shlex

from webhookd.config import Config
from webhookd.outbox.endpoints import EndpointState


def hold_reason(config: Config, name: str, state: EndpointState | None) -> str | None:
    endpoint, quoted = config.endpoints.get(name), shlex.quote(name)
    if endpoint is None:
        move = f"webhookd replay --endpoint {quoted} --state pending --to NAME"
        return f"the endpoint is no longer in the config; move its backlog with `{move}`"
    if endpoint.hold:
        return endpoint.hold
    if state and state.paused:
        return f"{state.paused}; release it with `webhookd resume {quoted}`"
    return None
