"""What the manual of 1.1.0 shows and names still works. Its pages come from this repository's history."""

import json
import re
import shlex
import subprocess
import textwrap
from inspect import signature
from operator import attrgetter

import httpx
import pytest

import webhookd
from tests import test_docs
from tests.stored.test_running_release import RELEASE
from tests.support.ports import free_port, listening
from tests.support.programs import ROOT, need
from tests.support.project import Project
from tests.support.waiting import eventually
from webhookd.signing import new_secret

# The examples' hosts give way to a receiver on loopback, so `add` is told what it would see from each.
FORMATS = {"ntfy.sh": "ntfy", "hooks.slack.com": "slack", "api.github.com": "github"}


@pytest.fixture(scope="module")
def manual():
    """The text of each page, by its path."""

    def git(*arguments):
        return subprocess.check_output([need("git"), "-C", ROOT, *arguments], encoding="utf-8")

    paths = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").split()
    return {path: git("show", f"{RELEASE}:{path}") for path in paths if path.endswith(".md")}


def blocks(language, *pages):
    fence = re.compile(rf"^( *)```{language}\n(.*?)^\1```", re.M | re.S)
    return [textwrap.dedent(text) for page in pages for _, text in fence.findall(page)]


def test_its_yaml_examples_load(manual, tmp_path):
    examples = blocks("yaml", *manual.values())
    assert len(examples) == 27
    for n, text in enumerate(examples):
        test_docs.test_a_yaml_example_loads(Project(tmp_path / str(n)), text)


def test_its_config_keys_are_still_keys(manual):
    promised = test_docs.keys_in(manual["docs/config.md"])
    promised = {name for name in promised if not name.endswith("outbound")}  # Those are places for entries.
    assert {"url", "retry.max_delay", "tenants.allow_http"} <= promised
    today = {name for keys in test_docs.KEYS.values() for name in keys}
    assert promised - today == set()


def test_its_commands_have_their_options(manual):
    usages = re.findall(r"^### (.*)\n\n```text\n([^`]*)", manual["docs/commands.md"], re.M)
    assert len(usages) == 34
    for words, usage in usages:
        if words != "hook":  # It takes no option.
            command = test_docs.leaves(words.split()[0])[words]
            assert set(re.findall(r"--[a-z0-9-]+", usage)) <= test_docs.options(command), words


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_its_add_commands_make_endpoints(manual, receiver, tmp_path):
    script = "".join(blocks("sh", *manual.values())).replace("\\\n", " ")
    lines = re.findall(r"^webhookd (add .*)", script, re.M)
    assert len(lines) == 19
    for n, line in enumerate(lines):
        words = shlex.split(re.sub(r"\$[A-Z_]+", "a-made-up-credential", line), comments=True)
        if "--profile" in words:
            words = words[: words.index("--profile")]
        host, path = re.fullmatch(r"https?://([^/]+)(.*)", words[2]).groups()
        words[2] = receiver.origin + path
        if host in FORMATS:
            words += ["--set", f"format={FORMATS[host]}"]
        project = Project(tmp_path / str(n))
        project.run(*words, "--no-test")
        loaded = test_docs.load_config(project.config_path, test_docs.refine)
        assert (list(loaded.endpoints), list(loaded.problems)) == ([words[1]], []), line


def test_its_python_names_are_there(manual, project, receiver):
    page = manual["docs/python.md"]
    errors = re.findall(r"^\| `(\w+Error)`", page, re.M)
    assert len(errors) == 8
    assert all(issubclass(getattr(webhookd, name), webhookd.WebhookdError) for name in errors)

    path = project.configure({"name": "ci", "events": ["*"], "url": receiver.url})
    with webhookd.Outbox.from_config(path) as outbox:
        calls = re.findall(r"^\| `(?:await )?([a-z_.]+)\((.*?)\)`", page, re.M)
        assert len(calls) == 12
        for name, parameters in calls:
            call = attrgetter(name)(outbox)
            assert set(re.findall(r"\b[a-z_]+(?==|,|$)", parameters)) <= set(signature(call).parameters), name


@pytest.mark.slow
def test_its_routes_metrics_and_http_examples_answer(manual, project, receiver):
    port, token = free_port(), new_secret()
    project.dotenv(KEY=new_secret(), TOKEN=token)
    project.configure(
        {"name": "ci", "events": ["*"], "url": receiver.url},
        listen=f"127.0.0.1:{port}",
        token_env="TOKEN",
        encryption_key_env="KEY",
        tenants={"allow_networks": ["127.0.0.1/32"], "allow_http": True},
    )
    project.start("serve")
    eventually(lambda: listening(port))
    page = manual["docs/http-api.md"]
    script = "".join(blocks("sh", page)).replace("\\\n", "")
    posts = re.findall(r"^curl http://127.0.0.1:8655(\S+) +-d '(.*)'", script, re.M)
    headers = {"Authorization": f"Bearer {token}"}

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client:
        answers = [
            client.post(path, content=body.replace("https://acme.example", receiver.origin))
            for path, body in posts
        ]
        assert [answer.status_code for answer in answers] == [201, 202, 202, 200, 200]
        [shown] = map(json.loads, blocks("json", page))
        assert shown.keys() <= answers[2].json().keys()
        assert shown["receipts"][0].keys() <= answers[2].json()["receipts"][0].keys()

        paths = client.get("/openapi.json").json()["paths"]
        served = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
        assert set(re.findall(r"^\| `([A-Z]+ /\S+)`", page, re.M)) - served == {"GET /openapi.json"}
        metrics = set(re.findall(r"^# TYPE (\w+)", client.get("/metrics").text, re.M))
        assert set(re.findall(r"^\| `(webhookd_\w+)`", manual["docs/service.md"], re.M)) <= metrics

    bodies = [request.json for request in receiver.wait_for(3)]
    for shown in map(json.loads, blocks("json", manual["docs/wire-format.md"])):
        assert list(shown) in map(list, bodies)
