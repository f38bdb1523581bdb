import pytest

from webhookd.formats import NAMES, destination_for, recognise


@pytest.mark.parametrize(
    ("url", "name", "secret"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack", True),
        ("https://discordapp.com/api/v10/webhooks/1/x?thread_id=2", "discord", True),
        ("https://discord.com/api/webhooks/1/x/slack", "discord", True),
        ("https://chat.example.com/team/hooks/u2x8rkfugj8zbqby9pw3huqnyc", "mattermost", True),
        ("https://chat.googleapis.com/v1/spaces/AAA/messages?key=k&token=t", "googlechat", True),
        ("https://api.telegram.org/bot1:x/sendMessage", "telegram", True),
        ("HTTPS://me:pw@ntfy.example.com/alerts/", "ntfy", True),
        ("https://a.logic.azure.com:443/workflows/1/triggers/manual/paths/invoke?sig=x", "teams", True),
        ("https://events.eu.pagerduty.com/v2/enqueue", "pagerduty", False),
        ("https://api.github.com/repos/team/app/dispatches", "github", False),
        ("http://loki:3100/loki/api/v1/push", "loki", False),
        ("http://loki:3100/otlp/v1/logs", "otlp", False),
        ("http://localhost:6006/v1/traces", "traces", False),
        ("http://other:8644/webhooks/review", "wake", False),
        ("mailtos://me:pw@example.com", "apprise", True),
        ("https://example.com/hooks.slack.com/services/x", "hermes", False),
        ("https://example.com/hook?next=/v1/logs", "hermes", False),
    ],
)
def test_a_url_gives_away_its_format(url, name, secret):
    found = recognise(url)
    assert (found.format, found.secret_url) == (name, secret)
    assert found == destination_for(name)
    assert name in NAMES
