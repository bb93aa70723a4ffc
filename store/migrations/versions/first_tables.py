"""The first tables."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _resources()
    _work()
    _access()


def _resource_key(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.String, sa.ForeignKey("resources.id", ondelete="CASCADE"), primary_key=True)


def _resources() -> None:
    op.create_table(
        "resources",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("project", sa.String, nullable=False),
        sa.Column("collection", sa.String, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("files", sa.JSON, nullable=False),
        sa.Column("request_id", sa.String, nullable=False),
        sa.Column("idempotency_key", sa.String),
        sa.Column("fingerprint", sa.String),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("fraction", sa.Double, nullable=False),
        sa.Column("stage", sa.String, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("seconds_run", sa.Double, nullable=False),
        sa.Column("output", sa.String),
        sa.Column("result", sa.JSON, nullable=False),
        sa.Column("error", sa.JSON),
        sa.UniqueConstraint("project", "collection", "idempotency_key", name="one_resource_per_key"),
        sa.Index("resources_newest", "project", "collection", "id"),
        sa.Index("resources_by_status", "status", "project"),
    )
    op.create_table(
        "labels",
        _resource_key("resource_id"),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
    )
    op.create_table(
        "uses",
        _resource_key("user_id"),
        sa.Column("used_id", sa.String, sa.ForeignKey("resources.id"), primary_key=True, index=True),
    )


def _work() -> None:
    op.create_table(
        "steps",
        _resource_key("resource_id"),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False, index=True),
        sa.Column("long", sa.Boolean, nullable=False),
        sa.Column("memory", sa.BigInteger),
        sa.Column("share", sa.Double, nullable=False),
        sa.Column("fraction", sa.Double, nullable=False),
        sa.Column("attempt", sa.BigInteger, nullable=False),
        sa.Column("crashes", sa.BigInteger, nullable=False),
        sa.Column("worker_id", sa.String),
        sa.Column("release", sa.String),
        sa.Column("lease_until", sa.Double),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("memory", sa.BigInteger, nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("project", sa.String, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("payload", sa.JSON, nullable=False),
        sa.Column("attempts", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
    )


def _access() -> None:
    op.create_table(
        "keys",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("digest", sa.String, nullable=False, index=True, unique=True),
        sa.Column("project", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("read_only", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked", sa.Boolean, nullable=False),
    )
    installation = op.create_table(
        "installation",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("secret", sa.String, nullable=False),
    )
    op.bulk_insert(installation, [{"id": secrets.token_hex(6), "secret": secrets.token_hex(32)}])
