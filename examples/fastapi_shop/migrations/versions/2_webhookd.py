"""Make webhookd's tables. An upgrade of webhookd that changes them needs another revision like this one."""

from alembic import op

import webhookd

revision, down_revision = "2", "1"


def upgrade() -> None:
    webhookd.migrate(op.get_bind())
