import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import work
from tests.harness.api import WAIT, accepted, eventually, path_of
from tests.harness.problems import problem

JSON = {"Content-Type": "application/json"}


def test_prefer_wait_answers_with_the_finished_job(api, data):
    answer = api.http.post("/v1/jobs", json=work.scan(data), headers={"Prefer": "respond-async, wait=9999"})
    job = accepted(answer)
    assert (answer.headers["location"], answer.headers["preference-applied"]) == (path_of(job), "wait=60")
    assert (job["status"], job["progress"]["fraction"]) == ("succeeded", 1)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert job["summary"] == api.http.get(f"{path_of(job)}/tables/summary").json()["rows"]
    assert {origin["id"] for origin in job["provenance"]["inputs"]} == set(data.values())


def test_a_wait_that_runs_out_answers_with_the_unfinished_job(api, busy):
    assert api.get(busy, headers={"Prefer": "wait=1"})["status"] in ("queued", "running")
    problem(api.http.get(f"{path_of(busy)}/tables/summary"), 409, "not_finished")


def test_a_job_repeats_the_warnings_of_its_datasets_and_of_their_sources(api, tmp_path):
    sources = []
    for name, calls in {"centred": "A,-1,1\nB,1,0\n", "plain": "C,0,2\nD,2,1\n"}.items():
        (tmp_path / name).write_text(f"id,m1,m2\n{calls}")
        sources.append(api.dataset("genotypes", tmp_path / name))
    combined = {"kind": "genotypes", "sources": [source["id"] for source in sources]}
    genotypes = api.succeeded(accepted(api.http.post("/v1/datasets", json=combined)))
    job = api.run({"type": "qc", "data": {"genotypes": genotypes["id"]}})
    (guess,) = sources[0]["warnings"]
    assert guess["code"] == "centered_dosages" and job["warnings"].count(guess) == 1


def test_the_stored_spec_repeats_the_job(api):
    first = api.run({key: value for key, value in work.TINY.items() if key != "seed"})
    work.assert_same_tables(work.tables(api, api.run(first["spec"])), work.tables(api, first))


@pytest.mark.parametrize(
    ("change", "field"),
    [({"trait": ["y"]}, "trait"), ({"model": {"metod": "ols"}}, "model.metod"), ({"traits": [1]}, "traits.0")],
)
def test_a_bad_spec_names_its_field(api, data, change, field):
    refusal = problem(api.http.post("/v1/jobs", json=work.scan(data) | change), 422, "invalid_request")
    assert [error["field"] for error in refusal["errors"]] == [field]


@pytest.mark.parametrize(
    "body", ["", "{", "[]", "{}", '{"type": "gwsa"}', '{"type": "simulate", "seed": NaN}', '"\\ud800"', "[" * 5000]
)
def test_what_is_no_spec_is_refused(api, body):
    problem(api.http.post("/v1/jobs", content=body, headers=JSON), 422, "invalid_request")


def test_wrong_calls_get_problems_too(api):
    problem(api.http.post("/v1/jobs", data={"type": "gwas"}), 415, "unsupported_media_type")
    problem(api.http.put("/v1/jobs"), 405, "method_not_allowed")
    problem(api.http.get("/v1/job"), 404, "not_found")
    problem(api.http.get("/v1/jobs/%00"), 404, "not_found")
    problem(api.http.get("/v1/jobs?stauts=failed"), 422, "invalid_request")


def test_what_can_be_checked_at_once_is(api, data):
    def post(**change):
        return api.http.post("/v1/jobs", json=work.scan(data) | change)

    problem(post(data=data | {"genotypes": "ds_0"}), 422, "unknown_dataset")
    problem(post(data=data | {"genotypes": data["phenotypes"]}), 422, "wrong_kind")
    assert "'y'" in problem(post(traits=["Y"]), 422, "unknown_trait")["detail"]


def test_a_job_waits_for_its_input_and_fails_with_it(api, busy):
    waiting = api.submit({"type": "bootstrap", "source": {"job": busy["id"]}})
    assert api.get(waiting)["status"] == "queued"
    assert problem(api.http.delete(path_of(busy)), 409, "in_use")["used_by"] == [waiting["id"]]
    api.http.post(f"{path_of(busy)}/cancel")
    assert api.wait(waiting)["error"]["code"] == "dependency_failed"
    assert api.failure(waiting["spec"])["code"] == "dependency_failed"


def test_a_job_may_name_datasets_that_are_still_being_read(api):
    made = api.submit(work.TINY, headers=WAIT)["datasets"]
    assert api.run(work.scan({kind: made[kind] for kind in ("genotypes", "phenotypes")}))["summary"][0]["n"] == 40


def test_a_stored_model_keeps_its_genotypes(api):
    data = work.population(api, 60, 100)
    fit = api.run({"type": "fit", "data": data, "traits": ["y"]})
    assert problem(api.http.delete(path_of(data["genotypes"])), 409, "in_use")["used_by"] == [fit["id"]]
    assert [api.http.delete(path_of(each)).status_code for each in (fit, data["genotypes"])] == [204, 204]


def test_small_jobs_pass_long_ones(api, data, busy):
    second = api.submit(work.endless(data))
    eventually(lambda: api.get(busy)["progress"]["fraction"] > 0)
    api.run(work.scan(data))
    assert {api.get(job)["status"] for job in (busy, second)} <= {"queued", "running"}
    assert problem(api.http.delete(path_of(data["genotypes"])), 409, "in_use")["used_by"][-1] == second["id"]
    assert api.http.delete(path_of(second)).status_code == 204


def test_cancelling_stops_the_work_and_can_be_repeated(service, api, busy):
    eventually(lambda: service.events("Step started", job_id=busy["id"]))
    first, again = (api.http.post(f"{path_of(busy)}/cancel").json() for _ in range(2))
    assert first == again
    assert (first["status"], first["tables"]) == ("cancelled", [])
    eventually(lambda: not list(service.data.glob(f"workers/*/busy * {busy['id']} *")), 20)


def test_cancelling_a_finished_job_changes_nothing(api):
    job = api.run(work.TINY)
    assert api.http.post(f"{path_of(job)}/cancel").json() == job


def test_simultaneous_retries_make_one_job_though_its_seed_is_drawn(api):
    spec, headers = {"type": "simulate", "population": work.TINY["population"]}, {"Idempotency-Key": uuid.uuid4().hex}
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: api.submit(spec, headers=headers)["id"], range(8)))) == 1
    problem(api.http.post("/v1/jobs", json=spec | {"seed": 2}, headers=headers), 422, "idempotency_key_reused")


def test_lists_are_paged_newest_first_and_filtered(api, data):
    batch = uuid.uuid4().hex
    ids = [api.run(work.scan(data) | {"labels": {"batch": batch, "odd": f"is={i % 2}"}})["id"] for i in range(5)]

    def listed(*labels, **query):
        page = api.http.get("/v1/jobs", params={"label": [f"batch={batch}", *labels], "limit": 2} | query).json()
        rest = listed(*labels, **query | {"cursor": page["next"]}) if page["next"] else []
        return [job["id"] for job in page["items"]] + rest

    assert listed() == listed(type="gwas", status="succeeded") == ids[::-1]
    assert listed("odd=is=1") == [ids[3], ids[1]]
    assert listed(status="failed") == listed(type="simulate") == []


def test_a_misspelt_field_is_answered_with_the_closest_name(api):
    spec = {"type": "validate", "data": {"phenotypes": "ds_1"}, "traits": ["y"], "model": {}}
    assert "model: There is no such field. Did you mean `models`?" in api.failure(spec)["message"]


def test_a_datasets_warnings_reach_the_report_of_a_job_on_it(api):
    calls = [{"id": f"L{i}", "m1": i % 2, "m2": i // 2 % 2} for i in range(12)]
    records = [{"id": f"L{i}", "y": i * i % 7} for i in range(12)]
    data = {"genotypes": api.records("genotypes", calls), "phenotypes": api.records("phenotypes", records)}
    job = api.run({"type": "gwas", "data": data, "traits": ["y"], "model": {"method": "ols"}})
    assert "ploidy_inferred" in api.http.get(job["report"]).text
