"""Sending the outbox, signed as Standard Webhooks, to the hosts that the operator has listed."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
from standardwebhooks import Webhook

from kinfold.core.base.errors import InputError
from kinfold.store import outbox
from kinfold.store.backend import Backend
from kinfold.store.settings import Settings
from kinfold.store.tables import Delivery
from kinfold.worker.runtime.logs import logging_with

_AT_ONCE = 8
_TIMEOUT_SECONDS = 15
_LONGEST_PAUSE = 24 * 3600
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failure:
    """`pause` is the seconds that the receiver asked to be left alone for."""

    reason: str
    is_final: bool = False
    pause: float = 0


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


def need_allowed(url: str, settings: Settings) -> None:
    if not is_allowed(url, settings):
        raise InputError(
            "webhook_not_allowed",
            "webhook: Kinfold sends only to the hosts that the operator lists in KINFOLD_WEBHOOK_HOSTS, "
            "and to no URL with a user name in it.",
        )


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
    is_listed = is_allowed(delivery.url, backend.settings)
    failure = _send(delivery, secret, backend.settings) if is_listed else _Failure("its host is not listed")
    is_last = delivery.attempts >= outbox.MOST_ATTEMPTS or bool(failure and failure.is_final)
    with logging_with(job_id=delivery.payload["data"]["id"], webhook_id=delivery.id, attempt=delivery.attempts):
        if failure:
            log.warning("A webhook %s: %s", "was given up" if is_last else "will be tried again", failure.reason)
    with backend.database.write() as session:
        if failure and not is_last:
            outbox.postpone(session, delivery, backend.settings.webhook_retry_seconds, failure.pause)
        else:
            outbox.remove(session, delivery)
        outbox.record(session, delivery, failure.reason if failure else None)


def _send(delivery: Delivery, secret: str, settings: Settings) -> _Failure | None:
    """Why it failed, or None. The answer's body is not read."""
    data = delivery.payload["data"]
    body = json.dumps(delivery.payload | {"data": data | {"url": settings.root_path + data["url"]}})
    moment = datetime.now(UTC)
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
            return None if answer.is_success else _refused(answer)
    except httpx.HTTPError as error:
        return _Failure(type(error).__name__)


def _refused(answer: httpx.Response) -> _Failure:
    pause = min(_seconds_in(answer.headers.get("retry-after", "")), _LONGEST_PAUSE)
    return _Failure(f"the receiver answered {answer.status_code}", answer.status_code == httpx.codes.GONE, pause)


def _seconds_in(retry_after: str) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        return int(retry_after)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(retry_after)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return 0
