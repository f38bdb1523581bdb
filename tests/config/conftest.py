import textwrap

import pytest

from webhookd.config import load_config


@pytest.fixture
def load(project):
    """Load this YAML, with these variables in .env."""

    def load(text, **variables):
        project.dotenv(**variables)
        return load_config(project.write("webhookd.yaml", text))

    return load


@pytest.fixture
def entry(load):
    """Load one entry named ci. Its own keys begin on line 4; `url` and `events` have defaults."""

    def entry(keys, **variables):
        lines = textwrap.dedent(keys).strip().split("\n")
        for key, default in (("url", "http://127.0.0.1:9/hook"), ("events", "[on_session_end]")):
            if not any(line.startswith(f"{key}:") for line in lines):
                lines.append(f"{key}: {default}")
        body = textwrap.indent("\n".join(lines), "      ")
        return load(f"hooks:\n  outbound:\n    - name: ci\n{body}\n", **variables)

    return entry
