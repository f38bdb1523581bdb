"""Make or upgrade the tables.

Each later revision in webhookd's `migrations/versions` needs a migration like this one, with its number.
Going back leaves the tables as they are, since the release before can use them.
"""

from django.db import migrations

from webhookd.django.database import make_tables


class Migration(migrations.Migration):  # type: ignore[misc]
    operations = (
        migrations.RunPython(lambda apps, editor: make_tables(editor.connection), migrations.RunPython.noop),
    )
