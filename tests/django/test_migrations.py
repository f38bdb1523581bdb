from tests.support.programs import ROOT
from webhookd.outbox.database.migrate import REVISIONS


def test_each_revision_since_the_app_began_has_a_migration_of_djangos():
    """Without one, `manage.py migrate` would find nothing to do after an upgrade."""
    files = sorted((ROOT / "webhookd/django/migrations").glob("[0-9]*.py"))
    assert [file.name[:4] for file in files] == [revision for revision in REVISIONS if revision >= "0007"]
    assert all("make_tables(editor.connection)" in file.read_text() for file in files)
