"""What a receiver's answer does to a webhook."""

import json
import time
from email.utils import formatdate

import pytest
from sqlalchemy import select

from kinfold.store import outbox
from kinfold.store.tables import Delivery, Resource
from kinfold.worker.runtime.webhooks import deliver_due
from tests.harness.hooks import receiving
from tests.store.conftest import new_backend


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def seconds_until_retries(folder, receiver, **settings):
    """After one attempt at one message."""
    backend = new_backend(folder, webhook_hosts="127.0.0.1", **settings)
    spec = {"webhook": receiver.url, "labels": {}}
    with backend.database.write() as session:
        outbox.announce(
            session, Resource(id="job_1", project="p", collection="jobs", status="failed", spec=spec, result={})
        )
    sent = time.time()
    deliver_due(backend)
    with backend.database.read() as session:
        return [due - sent for due in session.scalars(select(Delivery.due_at))]


def test_a_receiver_that_is_gone_is_not_called_again(tmp_path, receiver):
    receiver.statuses.append(410)
    assert seconds_until_retries(tmp_path, receiver) == []
    assert len(receiver.received) == 1


@pytest.mark.parametrize(
    ("retry_after", "seconds"), [("3000", 3000), ("date", 3000), ("1", 600), ("soon", 600), ("9" * 12, 86_400)]
)
def test_retry_after_lengthens_the_delay_up_to_a_day(tmp_path, receiver, retry_after, seconds):
    receiver.statuses.append(429)
    receiver.headers["Retry-After"] = retry_after.replace("date", formatdate(time.time() + 3000, usegmt=True))
    assert seconds_until_retries(tmp_path, receiver, webhook_retry_seconds=600) == [pytest.approx(seconds, abs=100)]


def test_a_slow_receiver_is_waited_for(tmp_path, receiver):
    receiver.delay = 10.5
    assert seconds_until_retries(tmp_path, receiver) == []


def test_the_link_lies_under_the_root_path(tmp_path, receiver):
    seconds_until_retries(tmp_path, receiver, root_path="/kinfold")
    [(_, _, body)] = receiver.received
    assert json.loads(body)["data"]["url"] == "/kinfold/v1/jobs/job_1"
