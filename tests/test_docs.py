"""The references name every key, command and option, and the examples work."""

import re
import textwrap
from pathlib import Path

import pytest
import typer.main
from ruamel.yaml import YAML
from ruamel.yaml.tokens import ScalarToken

from webhookd.cli import app
from webhookd.config import load_config, schema
from webhookd.config.checks import refine
from webhookd.config.environment import Environment
from webhookd.config.model import Endpoint, Redact, Settings
from webhookd.formats import NAMES as FORMATS
from webhookd.signing import new_secret

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SHARED_OPTIONS = {"--config", "--profile", "--app", "--help"}


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def section(page, heading):
    """The text under a heading, down to the next one of its level or above."""
    level = heading.split()[0]
    found = re.search(rf"^{re.escape(heading)}\n(.*?)(?=^#{{2,{len(level)}}} |\Z)", read(page), re.M | re.S)
    assert found, f"{page} has no section {heading}"
    return found[1]


def blocks(language):
    fence = re.compile(rf"^( *)```(?:{language})\n(.*?)^\1```", re.M | re.S)
    return [
        pytest.param(textwrap.dedent(match[2]), id=f"{page.name}:{text.count(chr(10), 0, match.start()) + 1}")
        for page in PAGES
        for text in [read(page)]
        for match in fence.finditer(text)
    ]


def leaves(name):
    """The parsers of a command, by the words that name each."""
    command = typer.main.get_command(app.load(name))
    subcommands = getattr(command, "commands", None)
    return {f"{name} {word}": each for word, each in subcommands.items()} if subcommands else {name: command}


def options(command):
    shown = (parameter for parameter in command.params if not getattr(parameter, "hidden", False))
    return {name for parameter in shown for name in parameter.opts if name.startswith("--")}


def keys_in(text):
    return set(re.findall(r"^\| `([a-z0-9_.]+)` \|", text, re.M))


def keys_of(record, parent=""):
    """The declared keys, with those of a nested record as `retry.max_delay`."""
    found = {}
    for name, key in schema.keys_of(record).items():
        path = parent + name
        found |= keys_of(key.kind, f"{path}.") if isinstance(key.kind, type) else {path: key}
    return found


KEYS = {
    "## Endpoint keys": keys_of(Endpoint),
    "## Settings": keys_of(Settings) | keys_of(Redact, "redact."),
}


@pytest.mark.parametrize("heading", KEYS)
def test_the_config_reference_lists_exactly_the_declared_keys(heading):
    others = {"outbound"} if heading == "## Settings" else set()
    assert keys_in(section("docs/config.md", heading)) == KEYS[heading].keys() | others


@pytest.mark.parametrize("heading", KEYS)
def test_the_config_reference_gives_each_keys_declared_description_and_default(heading, tmp_path):
    text, env = section("docs/config.md", heading), Environment(tmp_path / ".env")
    for name, key in KEYS[heading].items():
        default, meaning = re.search(rf"^\| `{name}` \|(.*?)\| (.*)", text, re.M).groups()
        assert re.sub(r"\[(.*?)\]\(.*?\)", r"\1", meaning).startswith(key.about), name
        if literal := re.match(r" `([^`]+)`(;| $)", default):
            assert key.read(literal[1], env) == {key.field: key.default}, name
        else:
            assert key.default in (None, "", (), {}, frozenset(), schema.NO_DEFAULT), name


def test_the_config_reference_names_every_format_and_variable():
    source = "".join(map(read, (ROOT / "webhookd").rglob("*.py")))
    variables = set(re.findall(r'get\("(WEBHOOKD_[A-Z_]+)"', source))
    assert "WEBHOOKD_CONFIG" in variables
    assert [name for name in (*FORMATS, *variables) if f"`{name}`" not in read("docs/config.md")] == []


@pytest.mark.parametrize("name", app.COMMANDS)
def test_the_command_reference_lists_exactly_each_commands_options(name):
    parsers = {"hook": None} if name == "hook" else leaves(name)
    for words, command in parsers.items():
        usage = re.search(r"^```text\n(.*?)^```", section("docs/commands.md", f"### {words}"), re.M | re.S)[1]
        assert usage.startswith(f"webhookd {words}")
        assert (
            set(re.findall(r"--[a-z0-9-]+", usage))
            == (options(command) if command else set()) - SHARED_OPTIONS
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_docs_use_options_that_exist(page):
    pattern = rf"\bwebhookd ({'|'.join(app.COMMANDS)})\b(?![\w:-])([^`|&;#\n]*)"
    for name, rest in re.findall(pattern, read(page).replace("\\\n", " ")):
        known = set().union(*map(options, leaves(name).values())) if name != "hook" else set()
        used = set(re.findall(r"(?<= )--[a-z0-9-]+", re.sub(r"'[^']*'", "", rest)))
        assert used <= known | SHARED_OPTIONS, f"webhookd {name}{rest}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\((docs/[^)#]+\.md)", read("README.md"))}
    assert linked == set(PAGES[1:])


@pytest.mark.parametrize("text", blocks("ya?ml"))
def test_a_yaml_example_loads(project, text):
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    document = yaml.load(text)
    if isinstance(document, list) and all({"url", "events"} & set(item) for item in document):
        text = "hooks:\n  outbound:\n" + textwrap.indent(text, "    ")
    elif not (isinstance(document, dict) and document.keys() & {"hooks", "webhookd", "plugins"}):
        assert not {"url", "events", "outbound"} & set(document), "show a whole config, or a list of entries"
        return  # another program's, such as a CI workflow

    bare = [token.value for token in yaml.scan(text) if isinstance(token, ScalarToken) and token.plain]
    assert [value for value in bare if re.search(r"\$\{|\{\{|\*", value)] == [], "these need quotes"
    path = project.write("webhookd.yaml", text)
    project.dotenv(**_variables(text))
    for name in re.findall(r"_file: *\"?([\w./-]+)", text):
        stand_in = project.write(f"tls/{Path(name).name}", "")
        project.write("webhookd.yaml", text := text.replace(name, stand_in.as_posix()))
    assert [problem.message for problem in load_config(path, refine).problems] == []


def _variables(text):
    names = re.findall(r"\$\{(\w+)\}", text)
    names += re.findall(r"[A-Z]\w+", " ".join(re.findall(r"_env: *(\[[^]]*\]|\w+)", text)))
    values = {}
    for name in names:
        if re.search(rf'database: "\$\{{{name}\}}"', text):
            values[name] = "postgresql://db.example.com/webhookd"
        elif re.search(rf'(url|proxy): "\$\{{{name}\}}', text):
            values[name] = "https://example.com/hook"
        else:
            values[name] = "12345" if f"${{{name}}}" in text else new_secret()
    return values
