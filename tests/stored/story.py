"""The config under which the stored outboxes were made."""

MADE_AT = 1_790_000_000
KEY = "a-key-for-the-stored-outboxes-and-nothing-else"
SETTINGS = {"instance": "stored", "source": "example-host"}


def endpoints(url):
    common = {"url": url, "timeout": 60, "retry": {"first_delay": "1h"}}
    return (
        {"name": "ci", "events": ["ping"]} | common,
        {"name": "phone", "events": ["on_human_input_request"], "unanswered_after": "10m"} | common,
    )
