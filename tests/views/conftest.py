"""One finished job of every type, on data whose names are as awkward as a user's can be."""

import polars as pl
import pytest

from tests.views.awkward import MODEL, TRAIT, awkward_id


@pytest.fixture(scope="session")
def simulated(api):
    population = {"individuals": 90, "markers": 210, "chromosomes": 3, "families": 6, "founders": 6}
    architecture = {"qtl": 3, "heritability": 0.7}
    return api.run({"type": "simulate", "population": population, "architecture": architecture, "seed": 3})


@pytest.fixture(scope="session")
def datasets(api, simulated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    for made in simulated["datasets"].values():
        for file in api.succeeded(made)["files"]:
            table = pl.read_csv(api.http.get(file["url"]).content)
            if "id" in table.columns:
                table = table.with_columns(id=pl.Series(map(awkward_id, table["id"])))
            table.rename({"y": TRAIT}, strict=False).write_csv(folder / file["name"])
    (folder / "kinship.csv").write_text("id,a,b,c\na,1,0.5,0\nb,0.5,1,0\nc,0,0,1\n")
    return {
        "genotypes": api.dataset("genotypes", folder / "genotypes.csv", folder / "map.csv"),
        **{kind: api.dataset(kind, folder / f"{kind}.csv") for kind in ("phenotypes", "pedigree", "kinship")},
    }


@pytest.fixture(scope="session")
def jobs(api, simulated, datasets):
    data = {kind: datasets[kind]["id"] for kind in ("genotypes", "phenotypes")}
    study = {"data": data, "traits": [TRAIT], "labels": {TRAIT: MODEL}}
    fit = api.submit(study | {"type": "fit", "index": {"weights": {TRAIT: 1}}})
    models = {MODEL: {}, "mean": {"method": "ols"}}
    validate = api.submit(study | {"type": "validate", "models": models, "bootstrap": 200, "seed": 1})
    curve = {"models": {MODEL: {"method": "ols"}}, "sizes": [30, 60], "marker_counts": [5], "repeats": 3, "seed": 1}
    others = [
        study | {"type": "gwas"},
        {"type": "predict", "fit": fit["id"], "data": {"genotypes": data["genotypes"]}},
        {"type": "bootstrap", "source": {"job": fit["id"]}, "samples": 200, "seed": 1},
        study | {"type": "learning_curve"} | curve,
        {"type": "qc", "data": data | {"pedigree": datasets["pedigree"]["id"]}},
    ]
    return {job["type"]: api.succeeded(job) for job in (simulated, fit, validate, *map(api.submit, others))}
