"""A Hermes home, with webhookd and the real Hermes run against it."""

import json
import os
import signal
import subprocess
from pathlib import Path
from textwrap import dedent

import httpx
import trustme
from ruamel.yaml import YAML

from tests.hermes.model import FINAL_TEXT
from tests.hermes.versions import FORK, RELEASE, fork_program
from tests.support.ports import free_port, listening
from tests.support.programs import need
from tests.support.project import Process, Project
from tests.support.waiting import eventually
from webhookd.agents.hermes import control, install
from webhookd.agents.hermes.checks import check_hermes
from webhookd.config import load_config
from webhookd.instance import Instance
from webhookd.operations import log

WAKE_SECRET = "wake-secret"


class Home(Project):
    def __init__(self, path, model=None, version=RELEASE):
        super().__init__(path)
        self.model = model
        self.version = version
        self.config_path = path / "config.yaml"
        self.state_dir = path / ".webhookd" / "config"
        self.spool_dir = self.state_dir / "spool"
        self.gateway_port = free_port()
        self.wake_url = f"http://127.0.0.1:{self.gateway_port}/webhooks/wake"
        self.work_dir = path.parent / f"{path.name}-work"
        self.work_dir.mkdir(exist_ok=True)

    def __exit__(self, *_):
        super().__exit__()
        control.stop(self.state_dir)

    @property
    def program(self):
        return fork_program() if self.version == FORK else need("hermes")

    def configure(self, *endpoints, hooks=None, **top):
        """Write config.yaml. With a model, also switch off everything that Hermes would download."""
        config = {"hooks": {"outbound": list(endpoints)} | (hooks or {})}
        if self.model:
            model = {"provider": "custom", "default": "mock-model", "base_url": f"{self.model.origin}/v1"}
            config |= {
                "model": model | {"api_key": "not-a-real-key", "context_length": 128000},
                "security": {"tirith_enabled": False, "allow_lazy_installs": False},
                "model_catalog": {"enabled": False},
                "curator": {"enabled": False},
            }
        self.save(json.loads(json.dumps(config | top)))  # the copy shares no value, so YAML needs no anchor
        return self

    def load(self):
        return YAML(typ="safe").load(self.config_path)

    def save(self, config):
        yaml = YAML(typ="safe")
        yaml.default_flow_style = False
        yaml.dump(config, draft := self.path / "config.draft")
        draft.replace(self.config_path)

    def install(self):
        install.install(install.plan_install(self.path))
        return self

    def run(self, *arguments, env=None, **options):
        return super().run(*arguments, env=self._variables(env), **options)

    def start(self, *arguments, env=None):
        return super().start(*arguments, env=self._variables(env))

    def _variables(self, overrides):
        # A new PYTHON* variable makes webhookd start as a child of this thread, and so in its namespace.
        afresh = {"PYTHON_AFRESH": "1"} if self.version == FORK else {}
        return {"HERMES_HOME": self.path} | afresh | (overrides or {})

    def config(self):
        """config.yaml as webhookd reads it."""
        return load_config(self.config_path)

    def findings(self):
        """What `doctor` finds of Hermes."""
        return check_hermes(self.config())

    def spooled(self):
        return [json.loads((self.spool_dir / name).read_bytes()) for name in self.waiting()]

    def settled(self):
        """Wait until the worker has dealt with every event, and return the deliveries."""
        eventually(lambda: not self.waiting(), 90)
        eventually(lambda: all(delivery.state != "pending" for delivery in self.deliveries()), 90)
        return self.deliveries()

    def deliveries(self):
        with Instance.open(self.config_path) as instance:
            return log.deliveries(instance, log.Filter(), 100)

    def skips(self):
        with Instance.open(self.config_path) as instance:
            return log.skipped(instance, log.Filter(), 100)

    def kill_worker(self):
        os.kill(int((self.state_dir / "autostart.lock").read_text()), signal.SIGKILL)
        eventually(lambda: not control.is_autostarted(self.state_dir))

    def turn(self, prompt="hello", *options, env=None):
        """One `hermes -z`, which must end as it would without webhookd."""
        done = self.one_shot(prompt, *options, env=env)
        assert (done.returncode, done.stdout.strip(), done.stderr) == (0, FINAL_TEXT, "")

    def one_shot(self, prompt="hello", *options, env=None):
        return self._run([self.program, "-z", prompt, "-t", "terminal,clarify", *options], env)

    def script(self, code, env=None):
        """Run Python in Hermes's environment, with its plugins loaded, and return what it prints."""
        prelude = "from hermes_cli.plugins import discover_plugins, invoke_hook\ndiscover_plugins()\n"
        done = self._run([self.program.with_name("python"), "-c", prelude + dedent(code)], env)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def start_hermes(self, *arguments):
        return self._start([self.program, *arguments])

    def start_python(self, code, *arguments):
        return self._start([self.program.with_name("python"), "-c", code, *arguments])

    def _start(self, command):
        output = self.work_dir / f"hermes-{len(self._started)}.log"
        return self.adopt(Process(command, output, cwd=self.work_dir, env=self.environment()))

    def adopt(self, process):
        """Have the process end with the test."""
        self._started.append(process)
        return process

    def gateway_settings(self, prompt, toolsets=("clarify",)):
        """Keys for `configure` that let `wake_url` start a run with this prompt."""
        route = {"secret": WAKE_SECRET, "prompt": prompt}
        extra = {"host": "127.0.0.1", "port": self.gateway_port, "routes": {"wake": route}}
        return {
            "platforms": {"webhook": {"enabled": True, "extra": extra}},
            "platform_toolsets": {"webhook": list(toolsets)},
        }

    def start_gateway(self, *command):
        gateway = self.start_hermes(*command or ("gateway", "run"))
        eventually(lambda: gateway.poll() is not None or listening(self.gateway_port), 90)
        assert gateway.poll() is None, gateway.output
        return gateway

    def wake(self):
        """Start a run in the gateway."""
        headers = {"X-Gitlab-Token": WAKE_SECRET}
        assert httpx.post(self.wake_url, json={}, headers=headers, timeout=60).status_code == 202

    def _run(self, command, env):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, cwd=self.work_dir, env=self.environment(env), **options)

    def environment(self, overrides=None):
        path = f"{self.program.parent}{os.pathsep}{os.defpath}"
        plain = {"PATH": path, "LANG": "C.UTF-8", "HOME": str(Path.home()), "HERMES_HOME": str(self.path)}
        # Should Hermes still want something from the internet, it meets a closed port on this machine.
        nowhere = f"http://127.0.0.1:{free_port()}"
        offline = {"HTTPS_PROXY": nowhere, "HTTP_PROXY": nowhere, "NO_PROXY": "127.0.0.1,localhost"}
        # Loading the system's certificates for each of its clients takes a quarter of a turn.
        certificates = self.work_dir / "certificates.pem"
        if not certificates.exists():
            certificates.write_bytes(trustme.CA().cert_pem.bytes())
        return plain | offline | {"SSL_CERT_FILE": str(certificates)} | (overrides or {})
