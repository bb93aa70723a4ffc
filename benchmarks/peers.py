"""The other tools, each run in an empty folder so that none finds a cache. Their commands must be on PATH."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.data import Population
from benchmarks.measuring import measured

RRBLUP = """
library(rrBLUP)
W <- scale(as.matrix(read.csv("markers.csv", row.names = 1)), scale = FALSE)
p <- attr(W, "scaled:center")
K <- tcrossprod(W) / sum(p * (1 - p))
y <- read.csv("yield.csv", row.names = 1)[rownames(W), "env1"]
tests <- read.csv("tests.csv", colClasses = c(id = "character"))
for (split in unique(tests$split)) {
  own <- tests$split == split
  hidden <- match(tests$id[own], rownames(W))
  fit <- mixed.solve(replace(y, hidden, NA), K = K)
  tests$peer[own] <- fit$u[hidden] + c(fit$beta)
}
write.csv(tests, "predicted.csv", row.names = FALSE)
"""


def janusx_scan(population: Population, method: str, traits: int = 1) -> tuple[float, pl.DataFrame]:
    columns = ",".join(map(str, range(traits)))
    with _copy_of(population) as folder:
        taken = _run(folder, f"jx gwas -bfile p -p p.tsv -n {columns} -{method} -force-model")
        tables = (
            _statistics(folder / f"p.t{k}.{method}.tsv", "snp", "allele1", "beta", "se", k)
            for k in range(1, traits + 1)
        )
        return taken, pl.concat(tables)


def gemma_scan(population: Population) -> tuple[float, pl.DataFrame]:
    with _copy_of(population) as folder:
        taken = _run(folder, "gemma -bfile p -gk 1 -o p", "gemma -bfile p -k output/p.cXX.txt -lmm 1 -o p")
        return taken, _statistics(folder / "output/p.assoc.txt", "rs", "allele1", "beta", "se")


def plink2_scan(population: Population) -> tuple[float, pl.DataFrame]:
    with _copy_of(population) as folder:
        taken = _run(folder, "plink2 --bfile p --glm allow-no-covars --out p")
        return taken, _statistics(folder / "p.PHENO1.glm.linear", "ID", "A1", "BETA", "SE")


def janusx_validation(population: Population, seed: int) -> tuple[float, float]:
    """The time of one 10-fold validation, and the mean of its folds' correlations."""
    with _copy_of(population) as folder:
        taken = _run(folder, f"jx gs -bfile p -p p.tsv -n 0 -BLUP -cv 10 -seed {seed}")
        summary = json.loads((folder / "p.gs.model/summary.json").read_text())
        return taken, summary["summary_rows"][0]["pearsonr_cv_mean"]


def rrblup_splits(wheat: Path, tests: pl.DataFrame) -> tuple[float, pl.DataFrame]:
    """`tests` (split, id) with rrBLUP's prediction in `peer`, from a refit without each split's lines."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("markers.csv", "yield.csv"):
            shutil.copyfile(wheat / file, folder / file)
        tests.write_csv(folder / "tests.csv")
        (folder / "splits.R").write_text(RRBLUP)
        return _run(folder, "Rscript splits.R"), pl.read_csv(folder / "predicted.csv")


@contextmanager
def _copy_of(population: Population) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        for file in (*population.genotypes, population.phenotypes):
            shutil.copyfile(file, Path(folder) / f"p{file.suffix}")
        yield Path(folder)


def _run(folder: Path, *commands: str) -> float:
    with measured() as run:
        for command in commands:
            subprocess.run(command.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return run.seconds


def _statistics(path: Path, marker: str, allele: str, effect: str, se: str, trait: int = 1) -> pl.DataFrame:
    table = pl.read_csv(path, separator="\t", null_values=["NA", "nan"], infer_schema_length=None)
    return table.select(trait=pl.lit(f"t{trait}"), marker=marker, allele=allele, peer=pl.col(effect) / pl.col(se))
