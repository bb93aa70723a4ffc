"""The finer points of HTTP, and requests that are out of all proportion."""

import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from pydantic import ValidationError

from kinfold.service.api.datasets import DatasetRequest
from kinfold.service.api.schemas import JobSpec
from tests.harness import work
from tests.harness.api import path_of
from tests.harness.problems import problem


def test_an_idle_connection_outlasts_the_five_seconds_for_which_httpx_reuses_it(api):
    with closing(HTTPConnection(api.url.removeprefix("http://"))) as connection:
        for pause in (0, 5.5):
            time.sleep(pause)
            connection.request("GET", "/healthz")
            answer = connection.getresponse()
            assert answer.read() and answer.status == 200


def test_a_second_prefer_line_counts(api):
    answer = api.http.post("/v1/jobs", json=work.TINY, headers=[("Prefer", "respond-async"), ("Prefer", "wait=60")])
    assert answer.headers["preference-applied"] == "wait=60"


@pytest.mark.parametrize(
    ("path", "methods"),
    [
        ("/v1/jobs", "GET, HEAD, POST"),
        ("/v1/datasets/ds_1", "DELETE, GET, HEAD, PATCH"),
        ("/v1/jobs/job_1/cancel", "POST"),
        ("/docs", "GET, HEAD"),
    ],
)
def test_a_405_lists_every_method_of_the_path(api, path, methods):
    problem(answer := api.http.put(path), 405, "method_not_allowed")
    assert answer.headers["allow"] == methods
    assert 405 not in {api.http.request(method, path).status_code for method in methods.split(", ")}


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/v1/jobs?status=queued&status=running", "status"),
        ("/v1/datasets?kind=genotypes&label=a=b&label=c=d&kind=pedigree", "kind"),
        ("{}/tables/markers?sort=marker&sort=position", "sort"),
        ("{}/plots/marker_call_rate?format=png&format=svg", "format"),
    ],
)
def test_two_values_for_one_parameter_are_refused(api, data, path, field):
    refusal = problem(api.http.get(path.format(path_of(data["genotypes"]))), 422, "invalid_request")
    assert [error["field"] for error in refusal["errors"]] == [field]


def test_a_page_of_large_jobs_is_short_and_the_pages_hold_them_all(api, data):
    def submit(ids):
        scheme = {"method": "holdout", "test_ids": [f"{number:0200}" for number in range(ids)]}
        return api.submit(work.validation(data, 1) | {"scheme": scheme, "labels": {"size": "large"}})["id"]

    made = [submit(ids) for ids in (25_000, *[5000] * 6)]
    pages, query = [], {"label": "size=large"}
    while query.get("cursor", True):
        page = api.http.get("/v1/jobs", params=query).json()
        pages.append([job["id"] for job in page["items"]])
        query["cursor"] = page["next"]
    for job in made:
        api.http.delete(path_of(job))
    newest = made[::-1]
    assert pages == [newest[:3], newest[3:6], newest[6:]]


MANY = {f"k{number}": [] for number in range(5000)}
VALIDATION = work.validation({"genotypes": "a", "phenotypes": "b"}, 1)


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        (JobSpec, work.TINY | MANY),
        (JobSpec, work.TINY | {"labels": MANY}),
        (JobSpec, VALIDATION | {"models": {"a": MANY}}),
        (JobSpec, VALIDATION | {"scheme": {"method": "holdout", "test_ids": [[]] * 5000}}),
        (DatasetRequest, {"kind": "phenotypes", "records": [MANY]}),
        (DatasetRequest, {"kind": "phenotypes", "options": {"synonyms": MANY}}),
    ],
    ids=["fields", "labels", "nested fields", "ids", "cells", "synonyms"],
)
def test_thousands_of_bad_entries_build_few_errors(schema, body):
    with pytest.raises(ValidationError) as raised:
        schema.model_validate(body)
    assert raised.value.error_count() <= 20


def test_a_large_body_of_unknown_fields_is_refused_by_their_names(api):
    body = work.TINY | {f"k{number}": 1 for number in range(300_000)}
    refusal = problem(api.http.post("/v1/jobs", json=body), 422, "invalid_request")
    assert [error["field"] for error in refusal["errors"]] == [f"k{number}" for number in range(20)]
