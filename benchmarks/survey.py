"""Times every job and method on awkward inputs, and ranks each time by its ratio to that on plain diploid genotypes.

A ratio far above 1 is work to profile. Through HTTP the jobs of an input share a service, so only the first to need the
relationships pays for them. Through `kinfold run` a time has the start, the upload, any earlier job and the report.
"""

import argparse
import json
import subprocess
import sys
import time
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measuring import service
from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate, write_files
from kinfold.core.simulation.trials import Trial
from kinfold.service.client import Client

Spec = dict[str, Any]
Datasets = Mapping[str, Mapping[str, Any]]
Times = dict[str, float]

ROUTES = ("http", "cli")
SIZES = {"small": (200, 1000), "large": (2000, 10_000)}
INPUTS = ("plain", "inbred", "tetraploid", "fractional", "missing", "repeated")
METHODS = {
    "ols": {"model": {"method": "ols", "principal_components": 3, "individual_effect": False}},
    "gblup": {"model": {}},
    "t_gblup": {"model": {"method": "t_gblup"}},
    "bagging": {"model": {"method": "iterated_bagging"}},
    "multitrait": {"model": {"method": "multitrait_gblup"}, "traits": ["y", "z"]},
    "bayes_c": {"model": {"method": "bayes_c", "iterations": 300, "chains": 1}},
    "ordinal": {"model": {}, "traits": ["score"], "trait_types": {"score": "ordinal"}},
}
# What runs without a filter, in under five minutes on two cores.
USUAL = {
    ("small", "http"): [""],
    ("small", "cli"): ["fit gblup"],
    ("large", "http"): ["gwas", "fit gblup", "predict", "validate gblup", "qc"],
    ("large", "cli"): ["gwas ols"],
}


def population(input: str, size: str) -> Spec:
    individuals, markers = SIZES[size]
    ploidy = 4 if input == "tetraploid" else 2
    return {"individuals": individuals, "markers": markers, "inbred": input == "inbred", "ploidy": ploidy}


def write_input(input: str, size: str, folder: Path) -> Datasets:
    """The files and options of each kind of dataset. Repeated records are three for each individual."""
    seed = zlib.crc32(input.encode())
    rng = np.random.default_rng(seed)
    families = Families(**population(input, size))
    trial = Trial(replicates=3 if input == "repeated" else 1)
    simulation = simulate(families, Polygenic(genetic_correlation=0.5), trial, ["y", "z"], seed)
    files = write_files(simulation, folder)
    score = (4 * (pl.col("y").rank("ordinal") - 1)) // pl.len()
    simulation.phenotypes.with_columns(score=score).write_csv(files["phenotypes"][0])
    dosages = simulation.dosages.astype(np.float32)
    if input == "fractional":
        dosages = np.clip(dosages + rng.normal(0, 0.1, dosages.shape), 0, 2)
    if input == "missing":
        dosages[rng.random(dosages.shape) < 0.2] = np.nan
    calls = pl.from_numpy(dosages, simulation.markers["marker"].to_list()).fill_nan(None)
    calls.insert_column(0, simulation.individuals["id"])
    calls.write_csv(files["genotypes"][0], float_precision=3 if input == "fractional" else 0, null_value="NA")
    return {
        "genotypes": {"files": list(map(str, files["genotypes"])), "options": {"ploidy": families.ploidy}},
        "phenotypes": {"files": list(map(str, files["phenotypes"])), "options": {}},
    }


def jobs(input: str, size: str, data: Mapping[str, Any]) -> dict[str, Spec]:
    """A job that needs another holds that one's spec, as `kinfold run` takes it."""
    study = {"data": data, "traits": ["y"]}
    specs: dict[str, Spec] = {f"gwas {name}": {"type": "gwas", **study, **METHODS[name]} for name in ("ols", "gblup")}
    for name, method in METHODS.items():
        specs[f"fit {name}"] = {"type": "fit", **study, **method, "seed": 1}
    for name, method in METHODS.items():
        fields = {**study, **method, "seed": 1, "scheme": {"method": "kfold", "folds": 5}}
        specs[f"validate {name}"] = {"type": "validate", "models": {name: fields.pop("model")}, **fields}
    if input == "repeated":  # A trial needs replicates.
        specs["trial"] = {"type": "trial", "data": {"phenotypes": data["phenotypes"]}, "traits": ["y"]}
    fit = specs["fit gblup"]
    return specs | {
        "predict": {"type": "predict", "fit": fit, "data": {"genotypes": data["genotypes"]}},
        "crosses": {"type": "crosses", "fit": fit, "cm_per_mb": 1},
        "bootstrap": {"type": "bootstrap", "source": {"job": specs["validate gblup"]}, "seed": 1},
        "learning_curve": {"type": "learning_curve", **study, "repeats": 5, "seed": 1},
        "qc": {"type": "qc", "data": data},
        "simulate": {"type": "simulate", "population": population(input, size), "seed": 1},
    }


def chosen(specs: Mapping[str, Spec], filters: Sequence[str]) -> dict[str, Spec]:
    return {name: spec for name, spec in specs.items() if any(text in name for text in filters)}


def through_http(client: Client, input: str, size: str, datasets: Datasets, filters: Sequence[str]) -> Times:
    start = time.perf_counter()
    data = {kind: client.upload(kind, *each["files"], options=each["options"]).id for kind, each in datasets.items()}
    times = {"upload": time.perf_counter() - start}
    for name, spec in chosen(jobs(input, size, data), filters).items():
        if "fit" in spec:
            spec["fit"] = client.run(spec["fit"]).id
        if "source" in spec:
            spec["source"] = {"job": client.run(spec["source"]["job"]).id}
        start = time.perf_counter()
        client.run(spec)
        times[name] = time.perf_counter() - start
    return times


def through_cli(input: str, size: str, datasets: Datasets, filters: Sequence[str]) -> Times:
    times = {}
    for name, spec in chosen(jobs(input, size, datasets), filters).items():
        with TemporaryDirectory() as folder:
            (path := Path(folder, "job.json")).write_text(json.dumps(spec))
            command = [sys.executable, "-m", "kinfold.service.cli", "run", str(path), "--out", folder]
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times[name] = time.perf_counter() - start
    return times


def survey(sizes: Sequence[str], routes: Sequence[str], filters: Sequence[str]) -> pl.DataFrame:
    rows = []
    with service() as client, TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Otherwise the plain input would pay for what a worker loads once.
        through_http(client, "warm-up", "small", write_input("warm-up", "small", folder), filters or [""])
        timers = {"http": partial(through_http, client), "cli": through_cli}
        for size, input in product(sizes, INPUTS):
            print(f"Timing the {size} {input} input", file=sys.stderr)
            datasets = write_input(input, size, folder)
            for route in routes:
                times = timers[route](input, size, datasets, filters or USUAL[size, route])
                rows += [(size, route, input, job, seconds) for job, seconds in times.items()]
    return pl.DataFrame(rows, ["size", "through", "input", "job", "seconds"], orient="row")


def ranked(times: pl.DataFrame) -> pl.DataFrame:
    plain = pl.col("seconds").filter(pl.col("input") == "plain").first().over("size", "through", "job")
    return times.with_columns(ratio=pl.col("seconds") / plain).sort("ratio", descending=True, nulls_last=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("filters", nargs="*", help="jobs whose names hold any of these, such as 'fit' or 'bagging'")
    parser.add_argument("--size", choices=SIZES, help="by default both")
    parser.add_argument("--through", choices=ROUTES, help="by default both")
    arguments = parser.parse_args()
    sizes = [arguments.size] if arguments.size else list(SIZES)
    routes = [arguments.through] if arguments.through else ROUTES
    print(ranked(survey(sizes, routes, arguments.filters)).write_csv(separator="\t", float_precision=2))


if __name__ == "__main__":
    main()
