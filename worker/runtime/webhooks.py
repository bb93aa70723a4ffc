"""Sending the outbox, signed as Standard Webhooks, to the hosts that the operator has listed."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook

from kinfold.store import outbox
from kinfold.store.backend import Backend
from kinfold.store.settings import Settings
from kinfold.store.tables import Delivery
from kinfold.worker.runtime.logs import logging_with

_AT_ONCE, _TIMEOUT_SECONDS = 8, 10
log = logging.getLogger(__name__)


def is_allowed(url: str, settings: Settings) -> bool:
    """The URL is parsed by the library that will send to it, so the two cannot disagree on the host."""
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        port = parsed.port or {"http": 80, "https": 443}[parsed.scheme]
        host = f"[{parsed.host}]" if ":" in parsed.host else parsed.host
        return (
            not parsed.userinfo and 0 < port < 2**16 and not {host, f"{host}:{port}"}.isdisjoint(settings.webhook_hosts)
        )
    return False


def deliver_due(backend: Backend) -> None:
    while _any_due(backend):
        with backend.database.write() as session:
            deliveries = outbox.take(session, _AT_ONCE, 3 * _TIMEOUT_SECONDS)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(lambda delivery: _deliver(backend, delivery), deliveries))


def _any_due(backend: Backend) -> bool:
    with backend.database.read() as session:
        return bool(outbox.due(session, 1))


def _deliver(backend: Backend, delivery: Delivery) -> None:
    with backend.database.read() as session:
        secret = outbox.signing_secret(session, delivery.project)
    failure = _send(delivery, secret) if is_allowed(delivery.url, backend.settings) else "its host is not listed"
    is_last = delivery.attempts >= outbox.MOST_ATTEMPTS
    with logging_with(job_id=delivery.payload["data"]["id"], webhook_id=delivery.id, attempt=delivery.attempts):
        if failure:
            log.warning("A webhook %s: %s", "was given up" if is_last else "will be tried again", failure)
    with backend.database.write() as session:
        if failure and not is_last:
            outbox.postpone(session, delivery, backend.settings.webhook_retry_seconds)
        else:
            outbox.remove(session, delivery)


def _send(delivery: Delivery, secret: str) -> str | None:
    """Why it failed, or None. The answer's body is not read."""
    body, moment = json.dumps(delivery.payload), datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.id,
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": Webhook(secret).sign(delivery.id, moment, body),
    }
    try:
        with httpx.stream(
            "POST", delivery.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=False
        ) as answer:
            return None if answer.is_success else f"the receiver answered {answer.status_code}"
    except httpx.HTTPError as error:
        return type(error).__name__
