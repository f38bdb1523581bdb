import os
import shutil
import subprocess
import sys

import pytest
from sqlalchemy import make_url

from tests.support.programs import ROOT
from tests.support.samples import new_secret


class Shop:
    """A copy of the Django shop. Django runs only in its subprocesses, since a process has one set-up."""

    def __init__(self, path):
        leftovers = shutil.ignore_patterns(".env", "shop.db*", ".webhookd", "__pycache__")
        self.path = shutil.copytree(ROOT / "examples/django_shop", path, ignore=leftovers)
        self.env = os.environ | {"DJANGO_SETTINGS_MODULE": "shop.settings", "SHOP_DEBUG": "1"}
        self.env |= {"WEBHOOKD_KEY": new_secret(), "SECRET_KEY": new_secret()}

    def add(self, name, text):
        with (self.path / name).open("a") as file:
            file.write(f"\n{text}\n")

    def use(self, database_url):
        if (url := make_url(database_url)).get_backend_name() == "postgresql":
            self.env |= {"PGDATABASE": url.database, "PGUSER": url.username, "PGPASSWORD": url.password or ""}
            self.env |= {"PGHOST": url.host, "PGPORT": str(url.port or 5432)}

    def python(self, *arguments, code=0):
        """All that it printed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([sys.executable, *arguments], cwd=self.path, env=self.env, **options)
        assert done.returncode == code, done.stdout
        return done.stdout

    def manage(self, *arguments, code=0):
        return self.python("manage.py", *arguments, code=code)

    def script(self, text, code=0):
        """As a server starts it, with no command of Django's."""
        return self.python("-c", f"import django; django.setup()\n{text}", code=code)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")
