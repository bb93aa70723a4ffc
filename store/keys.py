"""API keys. Only a hash is stored; a key is 256 random bits, so a slow hash would add nothing."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from kinfold.store.tables import Key

DEFAULT_PROJECT = "default"
"""Owns what is made while the service has no keys."""
MONITORING = "(metrics)"
"""In the place of the project of a key that reads the whole service's metrics. No project can have this name."""


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def create(session: Session, project: str, name: str, read_only: bool) -> tuple[Key, str]:
    """The stored key, and its token, which cannot be had again."""
    token = f"kinfold_{secrets.token_urlsafe(32)}"
    key = Key(id=f"key_{secrets.token_hex(6)}", digest=_digest(token), project=project, name=name, read_only=read_only)
    session.add(key)
    return key, token


def find(session: Session, token: str) -> Key | None:
    return session.scalar(select(Key).filter_by(digest=_digest(token), revoked=False))


def revoke(session: Session, id_or_token: str) -> Key | None:
    if key := session.get(Key, id_or_token) or find(session, id_or_token):
        key.revoked = True
    return key


def every(session: Session) -> Sequence[Key]:
    return session.scalars(select(Key).order_by(Key.created_at)).all()


def in_use(session: Session) -> bool:
    """Revoked keys count: revoking the last one must not open the service."""
    return session.scalar(select(Key.id).limit(1)) is not None
