import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.harness import work
from tests.harness.api import accepted, eventually, path_of
from tests.harness.hooks import receiving

pytestmark = pytest.mark.xdist_group("guarded")


@pytest.fixture
def receiver(guarded):
    with receiving(guarded.hook_port) as server:
        yield server


def delivered(guarded, receiver):
    eventually(lambda: receiver.received and "kinfold_webhooks_pending 0.0" in guarded.api.http.get("/metrics").text)
    return receiver.received


def test_a_webhook_is_signed_retried_and_never_redirected(guarded, receiver):
    receiver.statuses += [500, 307]
    job = guarded.api.run(work.TINY | {"webhook": receiver.url, "labels": {"trial": "7"}})
    received = delivered(guarded, receiver)
    assert [path for path, _, _ in received] == ["/hook"] * 3
    assert len({headers["webhook-id"] for _, headers, _ in received}) == 1

    _, headers, body = received[-1]
    event = Webhook(guarded.keys("webhook-secret", "--project", "wheat")).verify(body, headers)
    assert event["type"] == "job.succeeded"
    assert event["data"].items() >= {"id": job["id"], "url": path_of(job), "labels": {"trial": "7"}}.items()
    with pytest.raises(WebhookVerificationError):
        Webhook(guarded.keys("webhook-secret", "--project", "maize")).verify(body, headers)


def test_a_failure_is_announced_too(guarded, receiver):
    form = {"kind": "phenotypes", "webhook": receiver.url}
    accepted(guarded.api.http.post("/v1/datasets", data=form, files={"file": ("empty.csv", b"")}))
    [(_, _, body)] = delivered(guarded, receiver)
    assert b'"dataset.failed"' in body


@pytest.mark.parametrize(
    "url", ["http://localhost:{port}/", "http://127.0.0.1:{port}0000/", "http://a@127.0.0.1:{port}"]
)
def test_only_a_listed_host_is_accepted(guarded, url):
    assert (
        guarded.api.failure(work.TINY | {"webhook": url.format(port=guarded.hook_port)})["code"]
        == "webhook_not_allowed"
    )


def test_by_default_no_host_is_listed(api, receiver):
    assert api.failure(work.TINY | {"webhook": receiver.url})["code"] == "webhook_not_allowed"
