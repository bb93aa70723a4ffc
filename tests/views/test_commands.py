"""`kinfold run` and `kinfold demo`. The manual's test runs more specs through them."""

import json
import re

import polars as pl
import pytest
from typer.testing import CliRunner

from kinfold.service.cli import app
from kinfold.service.cli.local_spec import Chain, read_steps
from kinfold.service.client import Client

OLS = {"method": "ols", "covariates": ["x"]}
STUDY = {"data": {"phenotypes": "plots.csv"}, "traits": ["y"]}


@pytest.fixture
def run(api, tmp_path):
    """Runs a spec that lies beside `plots.csv`, and not in the working folder."""
    (tmp_path / "plots.csv").write_text("id,x,y\n" + "".join(f"L{i},{i},{i + i * 7 % 5}\n" for i in range(30)))

    def run(spec):
        (tmp_path / "spec.json").write_text(spec if isinstance(spec, str) else json.dumps(spec), encoding="utf-8-sig")
        return CliRunner().invoke(app, ["run", f"{tmp_path}/spec.json", "--out", f"{tmp_path}/out", "--url", api.url])

    return run


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_bound_that_fails_exits_with_3_and_a_later_job_replaces_only_its_files(run, tmp_path):
    out, bound = tmp_path / "out", {"metric": "mse", "max": 1e-6}
    ended = run(STUDY | {"type": "validate", "models": {"line": OLS}, "bootstrap": 0, "require": [bound]})
    assert ended.exit_code == 3
    assert pl.read_csv(out / "tables/checks.csv")["passed"].to_list() == [False]
    assert "Failed: 1 of 1 required bound not met" in (out / "report.html").read_text()

    (out / "tables/mine.csv").write_text("kept")
    before = names(out)
    assert run(STUDY | {"type": "fit", "model": OLS, "traits": ["nothing"]}).exit_code == 1
    assert names(out) == before

    fit = STUDY | {"type": "fit", "model": OLS}
    planned = {"phenotypes": {"files": ["plots.csv"], "options": {"id_column": "id"}}}
    assert run({"type": "predict", "fit": fit, "data": planned}).exit_code == 0
    tables = {f"tables/{name}.csv" for name in ("summary", "predictions", "excluded", "mine")}
    assert names(out) == tables | {"report.html", "result.json"}
    assert "y: 30 records predicted" in (out / "report.html").read_text()
    inputs = json.loads((out / "result.json").read_text())["inputs"]
    assert [each.get("kind", "job") for each in inputs] == ["phenotypes", "phenotypes", "job"]


def test_a_trial_leaves_its_means_and_can_stand_for_them(run, tmp_path):
    rows = (f"L{i % 10},S{i // 20},{i % 10 + i * i % 7}\n" for i in range(60))
    (tmp_path / "sites.csv").write_text("id,site,y\n" + "".join(rows))
    trial = {"type": "trial", "data": {"phenotypes": "sites.csv"}, "traits": ["y"], "by": ["site"]}
    assert run(trial).exit_code == 0
    means = pl.read_csv(tmp_path / "out/datasets/means.csv")
    assert means["y"].equals(pl.read_csv(tmp_path / "out/tables/means.csv")["mean"])

    model = {"relationship": "identity", "factors": ["trial"], "weights": "weight_y"}
    assert run({"type": "fit", "data": {"phenotypes": trial}, "traits": ["y"], "model": model}).exit_code == 0
    assert pl.read_csv(tmp_path / "out/tables/residuals.csv")["weight"].equals(means["weight_y"])
    assert "datasets/means.csv" not in names(tmp_path / "out")
    assert "made no genotypes dataset" in run({"type": "qc", "data": {"genotypes": trial}}).stderr


def test_a_chain_publishes_unless_its_gate_is_missed(api, run, tmp_path):
    def night(most_mse):
        study = {"data": {"phenotypes": "$records"}, "traits": ["y"]}
        models = {"line": OLS, "mean": {"method": "ols"}}
        bounds = [{"metric": "mse", "max": most_mse, "model": "line"}]
        steps = {
            "season": {"kind": "phenotypes", "files": "plots.csv", "expires_in": 3600},
            "records": {"kind": "phenotypes", "sources": ["$season"], "publish": {"alias": "run-records"}},
            "check": study | {"type": "validate", "models": models, "bootstrap": 50, "require": bounds},
            "refit": study
            | {"type": "fit", "model": {"best_of": "$check"}, "publish": {"alias": "run", "if_passed": "$check"}},
        }
        return run({"steps": steps}), json.loads((tmp_path / "out/result.json").read_text())

    ended, first = night(100)
    assert (ended.exit_code, first["choice"]["model"], first["published"]) == (0, "line", True)
    ended, second = night(1e-6)
    assert (ended.exit_code, second["published"]) == (3, False)
    assert "steps/check/tables/checks.csv" in ended.stderr
    assert pl.read_csv(tmp_path / "out/steps/check/tables/checks.csv")["passed"].to_list() == [False]
    assert api.http.get("/v1/jobs/@run").json()["id"] == first["id"]

    check = {"type": "validate", "models": {"line": OLS}, "bootstrap": 0, "require": [{"metric": "mse", "max": 1e-6}]}
    study = {"data": {"phenotypes": "@run-records"}, "traits": ["y"]}
    nested = {"model": {"best_of": study | check}, "publish": {"alias": "run", "if_passed": study | check}}
    assert run(study | {"type": "fit"} | nested).exit_code == 3
    assert len(json.loads((tmp_path / "out/result.json").read_text())["inputs"]) == 1


def test_a_chain_does_not_publish_over_one_that_was_started_while_it_waited(api, run, tmp_path):
    fit = {"type": "fit", "data": {"phenotypes": "$records"}, "traits": ["y"], "model": OLS}
    steps = {"records": {"kind": "phenotypes", "files": "plots.csv"}, "refit": fit | {"publish": {"alias": "later"}}}
    (tmp_path / "earlier.json").write_text(json.dumps({"steps": steps}))
    later = []

    def at_the_first_wait(_):
        if not later:
            assert run({"steps": steps}).exit_code == 0
            later.append(json.loads((tmp_path / "out/result.json").read_text())["id"])

    with Client(api.url, progress=at_the_first_wait) as client:
        earlier = Chain(client).run(read_steps(tmp_path / "earlier.json"))
        assert client.job("@later").id == later[0] != earlier.id


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ('{"type": "fit",}', "is not JSON"),
        ([], "JSON objects"),
        ({"steps": {"../up": {}}}, "A chain is"),
        ({"steps": {"a": {"type": "predict", "fit": "$b"}, "b": {}}}, "names no earlier step"),
        ({"steps": {"a": {"kind": "phenotypes", "files": "plots.csv"}}}, "must be a job"),
        ({"steps": {"a": {"kind": "phenotypes", "sources": ["plot.csv"]}, "b": {}}}, "there is no file"),
        ({"data": {"phenotypes": "plot.csv"}}, "there is no file"),
        ({"data": {"phenotypes": {"file": "plots.csv"}}}, "must be a path"),
        ({"data": {"phenotypes": []}}, "must be a path"),
        ({"data": {"phenotype": "plots.csv"}}, "kind"),
        (STUDY | {"type": "fit", "modle": OLS}, "modle"),
        (STUDY | {"type": "fit", "model": OLS, "data": {"phenotypes": "ds_unknown"}}, "ds_unknown"),
    ],
)
def test_a_bad_spec_exits_with_1_and_says_why(run, spec, words):
    ended = run(spec)
    assert (ended.exit_code, ended.stdout) == (1, "")
    assert words in ended.stderr


@pytest.mark.xdist_group("test_docs")
def test_the_demo_tells_the_whole_story_on_a_private_service(demo):
    reports = [demo.folder / name / "report.html" for name in ("scan", "comparison", "model", "ranking", "plan")]
    assert all(str(report) in demo.printed and report.stat().st_size for report in reports)
    assert {"genotypes.csv", "scan/plots/manhattan.png", "scan/plots/qq.png"} <= names(demo.folder)
    assert pl.read_csv(demo.folder / "scan/tables/associations.csv").sort("p_value")["marker"][0] in demo.printed
    ranked = pl.read_csv(demo.folder / "ranking/tables/predictions.csv").sort("rank")["id"]
    assert ranked[0] in demo.printed
    assert not set(ranked) & set(pl.read_csv(demo.folder / "phenotypes.csv")["id"])
    first = pl.read_csv(demo.folder / "plan/tables/plan.csv").row(0, named=True)
    assert re.search(rf"Crosses to make.*{first['parent1']} +{first['parent2']}", demo.printed, re.DOTALL)
    assert float(re.search(r"correlate at (\S+)", demo.printed)[1]) > 0.7


def test_the_demo_does_not_write_over_a_users_files(tmp_path):
    (tmp_path / "phenotypes.csv").write_text("five years of work")
    assert CliRunner().invoke(app, ["demo", "--out", str(tmp_path)]).exit_code == 1
    assert names(tmp_path) == {"phenotypes.csv"}
    assert (tmp_path / "phenotypes.csv").read_text() == "five years of work"


def test_publishing_needs_a_service_that_lasts(tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps({"type": "simulate", "publish": {"alias": "lost"}}))
    ended = CliRunner().invoke(app, ["run", str(spec), "--out", f"{tmp_path}/out"])
    assert ended.exit_code == 1 and "needs `--url`" in ended.stderr
