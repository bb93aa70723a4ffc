"""Redoes the studies of Gianola's lectures on a running service. docs/lectures.md has their results.

Each JSON file here is a job spec, in which "@name" stands for the id of an earlier job and "@name.kind" for that of a
dataset. The service is the one at KINFOLD_URL.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from kinfold.service.client import Client, Resource


@dataclass(frozen=True)
class Course:
    client: Client
    out: Path
    wheat: Path | None
    ids: dict[str, str] = field(default_factory=dict)

    def run(self, example: str, name: str, **changes: Any) -> Resource:
        """Runs a spec with some of its fields changed, and remembers the job and its datasets under `name`."""
        text = Path(__file__).with_name(f"{example}.json").read_text()
        spec = json.loads(re.sub(r"@([\w.]+)", lambda match: self.id_of(match[1]), text))
        for key, value in changes.items():
            spec[key] = spec[key] | value if isinstance(value, dict) else value
        job = self.client.run(spec)
        self.ids.update({name: job.id} | {f"{name}.{kind}": id_ for kind, id_ in (job["datasets"] or {}).items()})
        return job

    def id_of(self, name: str) -> str:
        if name.startswith("wheat.") and name not in self.ids:
            if self.wheat is None:
                raise SystemExit("This study needs --wheat. docs/lectures.md says how to make the files.")
            self.ids["wheat.genotypes"] = self.client.upload(
                "genotypes", self.wheat / "markers.csv", options={"ploidy": 1}
            ).id
            self.ids["wheat.phenotypes"] = self.client.upload("phenotypes", self.wheat / "yield.csv").id
        return self.ids[name]

    def keep(self, job: Resource, name: str) -> None:
        self.client.save(job, "report", self.out / f"{name}.html")
        for plot in job["plots"]:
            self.client.save(job, f"plots/{plot['name']}", self.out / f"{name}-{plot['name']}.png")


def splits(course: Course) -> Iterator[pl.DataFrame]:
    """500 splits of 499 and 100 wheat lines: single-trait against multi-trait GBLUP."""
    job = course.run("wheat-splits", "splits")
    course.keep(job, "splits")
    by_model = course.client.table(job, "splits").group_by("trait", "model", maintain_order=True)
    yield by_model.agg(
        pl.mean("train_mse", "test_mse", "test_r_squared", "test_alpha", "test_beta"),
        test_mse_sd=pl.std("test_mse"),
        train_with_test=pl.corr("train_mse", "test_mse"),
    ).sort("trait", maintain_order=True)
    yield course.client.table(job, "comparisons").filter(metric="mse")


def fitted(course: Course) -> Iterator[pl.DataFrame]:
    """5,000 bootstrap samples of the fitted mean squared error of wheat."""
    for method in ("gblup", "multitrait_gblup"):
        course.run("wheat-fit", "source", model={"method": method})
        metrics = course.client.table(course.run("bootstrap", "fitted"), "metrics").filter(metric="mse")
        yield metrics.select(pl.lit(method).alias("method"), "trait", "median", "min", "max", "se")


def truncation(course: Course) -> Iterator[pl.DataFrame]:
    """Training on the best and on the worst 499 wheat lines, with Student-t and iterated bagging as remedies."""
    for keep in ("highest", "lowest"):
        course.run("wheat-truncation", "source", scheme={"keep": keep})
        job = course.run("bootstrap", keep)
        course.keep(job, keep)
        metrics = course.client.table(job, "metrics")
        estimates = metrics.pivot("metric", index=["trait", "model"], values="estimate")
        tests = course.client.table(job, "summary").select("trait", "model", "^.*_p_value$")
        table = estimates.select("trait", "model", "mse", "bias", "alpha", "beta", "error_skewness")
        yield table.join(tests, ["trait", "model"], maintain_order="left").with_columns(keep=pl.lit(keep))


def population(course: Course) -> Iterator[pl.DataFrame]:
    """100,000 simulated individuals: the true, additive and marker models, and the effects that the QTL imply."""
    implied = course.client.table(course.run("simulate-decay", "population"), "implied_effects")
    for model in ("true", "additive", "markers"):
        job = course.run(f"fit-{model}", model)
        yield course.client.table(job, "summary").select(pl.lit(model).alias("model"), "r_squared", "residual_se")
        effects = course.client.table(job, "coefficients").select("term", "estimate", "se")
        if model == "markers":
            effects = effects.join(implied.select(term="marker", implied="effect"), "term", maintain_order="left")
        yield effects


def grid(course: Course) -> Iterator[pl.DataFrame]:
    """8 sizes by 5 marker counts by 1,000 repeats."""
    course.run("simulate-no-decay", "population")
    job = course.run("grid", "grid")
    course.keep(job, "grid")
    measures = "train_r_squared", "test_r_squared", "test_mse", "expected_mse", "expected_bias", "expected_variance"
    curve = course.client.table(job, "curve").filter(pl.col("size").is_in([50, 100, 400]))
    yield curve.select("model", "size", "markers", **{measure: f"{measure}_mean" for measure in measures})


def folds(course: Course) -> Iterator[pl.DataFrame]:
    """Leave-one-out against K folds, on 1,000 simulated individuals."""
    course.run("simulate-no-decay", "population", population={"individuals": 1000})
    schemes = {str(k): {"method": "kfold", "folds": k} for k in range(2, 21, 2)} | {"leave one out": {}}
    jobs = {name: course.run("folds", "folds", scheme=scheme) for name, scheme in schemes.items()}
    yield pl.DataFrame(
        {"folds": name} | {row["model"]: row["mse"] for row in job["summary"]} for name, job in jobs.items()
    )


def spread(course: Course) -> Iterator[pl.DataFrame]:
    """How the 5- and 10-fold errors vary over 1,000 draws of the folds."""
    for individuals in (500, 1000):
        course.run("simulate-no-decay", "population", population={"individuals": individuals})
        for k in (5, 10):
            job = course.run("folds", "spread", scheme={"method": "kfold", "folds": k, "repeats": 1000})
            mse = course.client.table(job, "metrics").filter(metric="mse")
            yield mse.select("model", "estimate", "repeat_sd", individuals=individuals, folds=k)


STUDIES: dict[str, Callable[[Course], Iterator[pl.DataFrame]]] = {
    study.__name__: study for study in (splits, fitted, truncation, population, grid, folds, spread)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES), help="the studies to run")
    parser.add_argument("--wheat", type=Path, help="a folder with markers.csv and yield.csv")
    parser.add_argument("--out", type=Path, default=Path("lectures"), help="where reports and plots are saved")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3)
    pl.Config(tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True)
    with Client() as client:
        course = Course(client, arguments.out, arguments.wheat)
        for name in arguments.only:
            print(f"\n## {STUDIES[name].__doc__}")
            for table in STUDIES[name](course):
                print(f"\n{table}", flush=True)


if __name__ == "__main__":
    main()
