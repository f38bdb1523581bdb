"""webhookd as people install it. These tests fetch its dependencies from pip's usual index."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import ROOT, need

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# Taken before the tests are isolated, since pip needs the developer's settings, proxy and cache.
DEVELOPERS_ENVIRONMENT = dict(os.environ)
IMPORT_EVERYTHING = """
import importlib, pkgutil, webhookd
for module in pkgutil.walk_packages(webhookd.__path__, "webhookd."):
    # One belongs to the "postgres" extra, and the others need a Django project.
    if not module.name.startswith(("webhookd.outbox.database.postgres", "webhookd.django.")):
        importlib.import_module(module.name)
print(webhookd.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A repository of the files as they are now, committed or not."""
    path = tmp_path / "repository"
    run(need("git"), "init", path)
    git = ["git", "--git-dir", path / ".git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--message", "Everything", cwd=path)
    run(*git, "checkout", "--", ".", cwd=path)
    return path


def install(requirement, folder):
    """Into an empty environment. Returns the folder of its programs."""
    venv.create(folder)
    programs = Path(sysconfig.get_path("scripts", "venv", {"base": folder}))
    pip = [sys.executable, "-m", "pip", "--python", folder]
    run(*pip, "install", "--no-compile", requirement, env=DEVELOPERS_ENVIRONMENT)
    return programs


def assert_works(programs, folder):
    folder.mkdir()
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}}
    # The demo does not load everything, and an undeclared dependency could hide in the rest.
    location = Path(run(programs / "python", "-c", IMPORT_EVERYTHING, **options).strip())
    assert location.resolve().is_relative_to(programs.parent.resolve())
    assert "delivered" in run(programs / "webhookd", "demo", **options)
    assert list(folder.iterdir()) == []


def test_the_wheel_holds_every_file_and_its_demo_runs_outside_the_checkout(repository, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository, env=DEVELOPERS_ENVIRONMENT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")

    sources = run("git", "ls-files", "webhookd", "migrations", cwd=repository).splitlines()
    expected = {name if name.startswith("webhookd/") else f"webhookd/_{name}" for name in sources}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected

    assert_works(install(wheel, tmp_path / "environment"), tmp_path / "elsewhere")


def test_the_demo_runs_when_installed_from_a_git_url(repository, tmp_path):
    assert_works(install(f"git+{repository.as_uri()}", tmp_path / "environment"), tmp_path / "elsewhere")
