"""Everyday jobs, which have no peer to race."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks.data import Setting
from benchmarks.measuring import Row, measured, middle, seconds, service
from benchmarks.races import WHEAT_SPLITS, timed_case

MULTITRAIT = {"method": "multitrait_gblup"}
THREE_TRAITS = {"type": "validate", "traits": ["env1", "env2", "env4"], "models": {"multi": MULTITRAIT}, "seed": 1}


def wheat_ols(setting: Setting) -> Iterator[Row]:
    """The median of nine."""
    with service() as client:
        spec, times = (
            {"type": "gwas", "data": setting.wheat(client), "traits": ["env1"], "model": {"method": "ols"}},
            [],
        )
        for _ in range(9):
            with measured() as run:
                job = client.http.post("/v1/jobs", json=spec, headers={"Prefer": "wait=30"}).json()
                page = client.http.get(f"/v1/jobs/{job['id']}/tables/associations", params={"limit": 2000}).json()
            assert len(page["rows"]) == page["total"]
            times.append(run.seconds)
    yield Row("Wheat OLS scan, dataset stored, request to JSON", seconds(median(times)))


def multitrait(setting: Setting) -> Iterator[Row]:
    traits, rng = ["env1", "env2", "env4", "env5"], np.random.default_rng(1)
    records = pl.read_csv(setting.shared / "data/wheat/yield.csv")
    records = records.with_columns(pl.when(pl.Series(rng.random(len(records)) > 0.2)).then(trait) for trait in traits)
    records.write_csv(gappy := setting.folder / "wheat-gaps.csv")
    with service() as client, measured() as run:
        job = client.run({"type": "fit", "data": setting.wheat(client, gappy), "traits": traits, "model": MULTITRAIT})
        client.table(job, "predictions")
    assert all(row["converged"] for row in job["summary"])
    yield Row("Wheat, four-trait fit with a fifth of the cells missing", str(run))
    with service() as client, measured() as run:
        client.table(client.run(THREE_TRAITS | {"data": setting.wheat(client), "scheme": WHEAT_SPLITS}), "predictions")
    yield Row("Wheat, 500 splits, three-trait model refitted", str(run))


def soybean(setting: Setting) -> Iterator[Row]:
    folder, model = (
        setting.shared / "data/soynam_met",
        {"factors": ["environ"], "random": [["environ", "set"]], "gxe": "environ"},
    )
    with service() as client, measured() as run:
        genotypes = client.upload("genotypes", folder / "genotypes_fam2-5.csv.gz")
        plots = client.upload("phenotypes", folder / "plots_fam2-5.csv", options={"id_column": "strain"})
        data = {"genotypes": genotypes.id, "phenotypes": plots.id}
        client.table(client.run({"type": "fit", "data": data, "traits": ["yield"], "model": model}), "predictions")
    yield Row("Soybean, 5,564 plots in 18 environments, blocks and G×E", str(run))


def leave_one_chromosome_out(setting: Setting) -> Iterator[Row]:
    """The median of five."""
    run, _, _ = timed_case(setting.case("mice-loco-scan"), "associations")
    yield Row("Mice, a scan that leaves each of 20 chromosomes out", str(run))


def scoring(setting: Setting) -> Iterator[Row]:
    candidates = setting.population(1000, 50_000, seed=2)
    with service() as client:
        with measured() as fitting:
            fit = client.run({"type": "fit", "data": setting.population().upload(client), "traits": ["t1"]})
            client.table(fit, "predictions")
        with measured() as run:
            data = {"genotypes": client.upload("genotypes", *candidates.genotypes).id}
            table = client.table(client.run({"type": "predict", "fit": fit.id, "data": data}), "predictions")
    assert table["reliability"].count() == 1000
    yield Row("GBLUP fit, 5,000 by 50,000", str(fitting))
    yield Row("Scoring 1,000 new candidates with that fit, with reliabilities", str(run))


def large_ols(setting: Setting) -> Iterator[Row]:
    population, runs = setting.population(100_000, 200), []
    spec = {"type": "fit", "traits": ["t1"], "model": {"method": "ols", "fixed_markers": [f"m{j}" for j in range(40)]}}
    for _ in range(5):
        with service() as client:
            data = population.upload(client)
            with measured() as run:
                client.table(client.run(spec | {"data": data}), "coefficients")
        runs.append(run)
    work, run = "OLS fit, 100,000 records on 40 markers, dataset stored", middle(runs)
    yield Row(work, str(run))


def learning_curve(setting: Setting) -> Iterator[Row]:
    """The lecture's grid: 8 sizes by 5 marker counts by 1,000 repeats, for three models."""
    examples = Path(__file__).parent.parent / "examples"
    population, grid = (json.loads((examples / name).read_text()) for name in ("simulate-no-decay.json", "grid.json"))
    with service() as client:
        datasets = client.run(population)["datasets"]
        data = {kind: client.wait(client.dataset(datasets[kind])).id for kind in grid["data"]}
        with measured() as run:
            client.table(client.run(grid | {"data": data}), "curve")
    yield Row("Learning curve of 40,000 runs, dataset stored", str(run))
