"""A model provider on loopback. A prompt line names the tool to call: `CALL terminal {"command": "ls"}`."""

import json
import re

from tests.support.receiver import Reply

FINAL_TEXT = "All done."
REFUSE = "REFUSE this request"  # a prompt that gets a 400


def call(tool, **arguments):
    return f"CALL {tool} {json.dumps(arguments)}"


def usage(request):
    """The tokens that the model reports. They differ from one request to the next."""
    sent, received = len(request.body) // 4, 10 + len(request.json["messages"])
    counts = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    return counts | {"prompt_tokens_details": {"cached_tokens": sent // 3}}


def answer(request):
    """For `Receiver(default=answer)`."""
    if not request.path.endswith("/chat/completions"):
        return 404
    last = request.json["messages"][-1]
    if REFUSE in str(last["content"]):
        return Reply(400, {"error": {"type": "invalid_request_error", "message": "The mock refuses."}})
    asked = (
        last["role"] == "user"
        and request.json.get("tools")
        and re.search(r"(?m)^CALL (\w+) (\{.*\})", str(last["content"]))
    )
    if asked:
        return reply(request, calling(asked[1], asked[2]), "tool_calls")
    text = "APPROVE" if "ESCALATE" in str(last["content"]) else FINAL_TEXT  # a smart approval asks so
    return reply(request, {"content": text})


def calling(tool, arguments, id="call_1"):
    function = {"name": tool, "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}


def scripted(*answers):
    """A model that gives the agent these answers, each the arguments of `reply`, and then the usual ones."""
    left = list(answers)

    def model(request):
        is_the_agent = request.path.endswith("/chat/completions") and request.json.get("tools")
        return reply(request, *left.pop(0)) if left and is_the_agent else answer(request)

    return model


def reply(request, message, finish="stop", counts=usage):
    message = {"role": "assistant"} | message
    head = {"id": "mock", "created": 0, "model": request.json["model"]}
    if not request.json.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return Reply(200, head | {"choices": [choice], "usage": counts(request)})
    parts = [
        {"choices": [{"index": 0, "delta": message}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": counts(request)},
    ]
    chunks = [json.dumps(head | {"object": "chat.completion.chunk"} | part) for part in parts]
    stream = "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])
    return Reply(200, stream, {"Content-Type": "text/event-stream"})


def prompts_of_runs(model):
    """The first prompt of each agent run that reached the model."""
    bodies = [request.json for request in model.requests if request.path.endswith("/chat/completions")]
    firsts = [body["messages"] for body in bodies if body.get("tools") and len(body["messages"]) <= 2]
    return [messages[-1]["content"] for messages in firsts]
