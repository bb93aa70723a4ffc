"""How often a scan of the maize panel finds a marker that has no effect, and one that has. Prints Markdown rows.

KINFOLD_SHARED_DIR=... python -m benchmarks.false_hits [--traits 300]
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measuring import service
from kinfold.core.base.arrays import Floats
from kinfold.core.scan.significance import p_value
from kinfold.service.client import Client

TRAITS_IN_A_JOB = 100
Scan = Callable[[pl.DataFrame, dict[str, Any]], pl.DataFrame]
"""From records and the fields of a `gwas` spec to its `associations`."""

KINDS: dict[str, Callable[[Floats], Floats]] = {
    "normal": lambda z: z,
    "mildly skewed": lambda z: np.exp(0.2 * z),
    "lognormal": np.exp,
    "0/1, 5% ones": lambda z: (z > 1.645).astype(float),
    "0/1, 2% ones": lambda z: (z > np.quantile(z, 0.98, axis=0)).astype(float),
}
"""Each makes traits of standard normal values."""
FAR_FROM_NORMAL = list(KINDS)[2:]


@dataclass(frozen=True)
class Case:
    """`lasting` is the share of a record's variance that its line's other records share. If it is
    `genetic`, every marker adds a little to it.
    """

    name: str
    fields: dict[str, Any] = field(default_factory=dict)
    records: int = 1
    lasting: float = 0
    genetic: bool = False


CASES = [
    Case("`gblup`"),
    Case("`ols`", {"model": {"method": "ols"}}),
    Case("`per_marker`", {"variance": "per_marker"}),
    Case("`leave_one_chromosome_out`", {"leave_one_chromosome_out": True}),
    Case("a factor of 20 levels, a covariate", {"model": {"factors": ["block"], "covariates": ["age"]}}),
    Case("weights from 1 to 4", {"model": {"weights": "weight"}}),
    Case("3 independent records each", records=3),
    Case("3 records each, correlated 0.7", records=3, lasting=0.7),
    Case("polygenic, heritability 0.5", lasting=0.5, genetic=True),
]


def maize_files() -> list[Path]:
    folder = Path(os.environ["KINFOLD_SHARED_DIR"]) / "data/maize_mdp/gapit"
    return [folder / "mdp_numeric.txt.gz", folder / "mdp_SNP_information.txt"]


def hits(scan: Scan, records: pl.DataFrame, y: Floats, fields: dict[str, Any]) -> pl.DataFrame:
    """The markers that are `significant`, or would be `by_t`. Column k of `y` is the trait `t<k>`."""
    parts = []
    for start in range(0, y.shape[1], TRAITS_IN_A_JOB):
        traits = {f"t{k}": y[:, k] for k in range(start, min(start + TRAITS_IN_A_JOB, y.shape[1]))}
        table = scan(records.with_columns(**traits), fields | {"traits": list(traits)})
        table = table.with_columns(threshold=0.05 / pl.len().over("trait"))
        table = table.filter(pl.col("significant") | (pl.col("statistic").abs() > 3))
        t, r_squared, threshold = table.select("statistic", "r_squared", "threshold").to_numpy().T
        df = t**2 * (1 - r_squared) / r_squared
        parts.append(table.with_columns(by_t=p_value(t, df) <= threshold))
    return pl.concat(parts)


def false_hits(scan: Scan, panel: pl.DataFrame, case: Case, kind: str, traits: int) -> str:
    """The share of traits without a locus that get a significant marker."""
    rng = np.random.default_rng(1)
    line = np.arange(len(panel)).repeat(case.records)
    lasting = rng.normal(size=(len(panel), traits))
    if case.genetic:
        lasting = _dosages(panel) @ rng.normal(size=(panel.width - 1, traits))
        lasting = (lasting - lasting.mean(axis=0)) / lasting.std(axis=0)
    z = np.sqrt(case.lasting) * lasting[line] + np.sqrt(1 - case.lasting) * rng.normal(size=(len(line), traits))
    y = KINDS[kind](z)
    weight = rng.integers(1, 5, len(line))
    if "weights" in case.fields.get("model", {}):
        plots = np.array([KINDS[kind](rng.normal(size=z.shape)) for _ in range(4)])
        y = plots.cumsum(axis=0)[weight - 1, line] / weight[:, None]
    columns = {"block": rng.integers(20, size=len(line)), "age": rng.normal(size=len(line)), "weight": weight}
    unused = [name for name in columns if name not in str(case.fields)]
    records = pl.DataFrame({"id": panel[line, 0]} | columns).drop(unused)
    return _rates(hits(scan, records, y, case.fields), traits)


def planted_found(scan: Scan, panel: pl.DataFrame, kind: str, share: float, traits: int) -> str:
    """The share of traits whose one locus is significant. It has this `share` of the normal values' variance."""
    rng = np.random.default_rng(2)
    dosages = _dosages(panel)
    frequency = dosages.mean(axis=0) / 2
    loci = rng.choice(np.flatnonzero(np.minimum(frequency, 1 - frequency) >= 0.1), traits)
    minor = np.where(frequency < 0.5, dosages, 2 - dosages)[:, loci]
    z = np.sqrt(share) * (minor - minor.mean(axis=0)) / minor.std(axis=0)
    z += np.sqrt(1 - share) * rng.normal(size=z.shape)
    found = hits(scan, pl.DataFrame({"id": panel[:, 0]}), KINDS[kind](z), {})
    planted = pl.DataFrame({"trait": [f"t{k}" for k in range(traits)], "marker": np.array(panel.columns)[1 + loci]})
    return _rates(found.join(planted, on=planted.columns), traits)


def _dosages(panel: pl.DataFrame) -> Floats:
    return panel[:, 1:].to_numpy().astype(np.float64)


def _rates(found: pl.DataFrame, traits: int) -> str:
    """By default, and in brackets by the t test."""
    default, by_t = (found.filter(column)["trait"].n_unique() / traits for column in ("significant", "by_t"))
    return f"{default:.1%} ({by_t:.0%})"


def rows(scan: Scan, traits: int) -> Iterator[list[str]]:
    panel = pl.read_csv(maize_files()[0], separator="\t", infer_schema=False)
    yield ["", *KINDS]
    for case in CASES:
        kinds = KINDS if case is CASES[0] else FAR_FROM_NORMAL
        yield [case.name, *(false_hits(scan, panel, case, kind, traits) if kind in kinds else "" for kind in KINDS)]
    for share in (0.15, 0.3):
        yield [f"a locus with {share:.0%}", *(planted_found(scan, panel, kind, share, traits) for kind in KINDS)]


def scan_by(client: Client, folder: Path) -> Scan:
    genotypes = client.upload("genotypes", *maize_files())

    def scan(records: pl.DataFrame, fields: dict[str, Any]) -> pl.DataFrame:
        records.write_csv(folder / "records.csv")
        data = {"genotypes": genotypes.id, "phenotypes": client.upload("phenotypes", folder / "records.csv").id}
        job = client.run({"type": "gwas", "data": data} | fields)
        associations = client.table(job, "associations")
        client.delete(job)
        return associations

    return scan


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.false_hits", description=__doc__)
    parser.add_argument("--traits", type=int, default=300, help="how many to simulate for each figure")
    traits = parser.parse_args().traits
    with service() as client, tempfile.TemporaryDirectory() as folder:
        for row in rows(scan_by(client, Path(folder)), traits):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
