"""The figures of docs/accuracy.md: `python -m benchmarks.batches [coding] [mice] [reliability]`.

KINFOLD_SHARED_DIR names the folder with the public data. Jobs run in this process.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import fcluster, linkage

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.data.coding import Side, check_coding
from kinfold.core.data.genotypes import Genotypes, as_floats
from tests.harness.bench import Bench
from tests.readers.uploading import Uploader

SETS = {
    "mice": "mice/mice.*",
    "barley": "barley_crosses/[gm]*",
    "pine": "loblolly_pine/genotypes*",
    "dent and flint": "maize_hybrids/genotypes*",
    "maize": "maize_mdp/gapit/mdp_[nS]*",
    "pigs": "pig_msuprp/[gm]*",
    "potato": "potato_gwaspoly/TableS1.csv",
    "potato trials": "potato_met/geno2.csv",
    "rice": "rice_scores/genotypes*",
    "soybean": "soynam_met/genotypes*",
    "wheat": "wheat/markers.csv",
    "wheat GBS": "wheat_gbs_vcf/*.vcf",
    "DArT, one row": "dart/*onerow*",
    "DArT, two rows": "dart/*2Row*",
    "SilicoDArT": "dart/*Silico*",
    "Flapjack": "flapjack/sample*",
    "cassava": "breedbase/dosage*",
    "PLINK": "plink_text/test.raw",
    "BLUPF90": "blupf90/snp6.txt",
}


@dataclass(frozen=True)
class Public:
    """`dosages` is (individuals, markers). `markers` is their map, without alleles."""

    ids: list[str]
    markers: pl.DataFrame
    dosages: Floats
    ploidy: int

    @classmethod
    def named(cls, name: str, folder: Path) -> "Public":
        options = {"ploidy": 4} if name == "potato trials" else {}
        read = Uploader(folder)("genotypes", *sorted(data().glob(SETS[name])), **options).data
        return cls(
            read.ids, read.markers.select("marker", "chromosome", "position"), as_floats(read.calls).T, read.ploidy
        )

    def side(self, individuals: Ints) -> Side:
        ids, p = [self.ids[i] for i in individuals], len(self.markers)
        genotypes = Genotypes.of(ids, self.dosages[individuals], ploidy=self.ploidy, markers=self.markers)
        return Side(genotypes, np.arange(p), np.zeros(p, bool))

    def upload(self, bench: Bench, individuals: Ints, markers: Ints | slice = slice(None), mapped: bool = True) -> str:
        table = pl.from_numpy(
            self.dosages[individuals][:, markers], self.markers[markers]["marker"].to_list(), orient="row"
        )
        table.insert_column(0, pl.Series("id", self.ids).gather(individuals))
        maps = [self.markers[markers]] if mapped and self.markers["position"].count() else []
        return str(bench.upload("genotypes", table, *maps, ploidy=self.ploidy))


def data() -> Path:
    return Path(os.environ["KINFOLD_SHARED_DIR"]) / "data"


def splits(public: Public, rng: np.random.Generator) -> Iterator[tuple[str, Ints, Ints]]:
    """Earlier individuals and a batch. Clusters stand for families and subpopulations."""
    n = len(public.ids)
    for size in (1, 2, 3, 5, 10, 20, n // 3):
        order = rng.permutation(n)
        if 2 * size < n:
            yield "random, 10 or more" if size >= 10 else "random, under 10", order[size:], order[:size]
            yield "after 20 or fewer", order[: min(size, 20)], order[size : 3 * size]
    centred = np.nan_to_num(public.dosages - public.side(np.arange(n)).column(pl.col("mean")).to_numpy())
    tree = linkage(centred[:, :: max(centred.shape[1] // 2000, 1)], "ward")
    for count in (count for count in (2, 4, 12, 40) if 4 * count <= n):
        cluster = fcluster(tree, count, "maxclust")
        for own in rng.permutation(np.unique(cluster))[:3]:
            members, others = rng.permutation(np.flatnonzero(cluster == own)), np.flatnonzero(cluster != own)
            yield "a cluster after the rest", others, members
            yield "1 to 3 of a cluster", others, members[: rng.integers(1, 4)]
            yield "a cluster after another", np.flatnonzero(cluster == cluster[rng.choice(others)]), members


def verdict(earlier: Side, batch: Side, flipped: float, rng: np.random.Generator) -> str:
    miscoded = Side(batch.genotypes, batch.rows, rng.random(len(batch.rows)) < flipped)
    try:
        return "warned" if check_coding(earlier, miscoded, "the batch") else "silent"
    except InputError:
        return "stopped"


def coding(folder: Path) -> None:
    rng, counts = np.random.default_rng(0), Counter[tuple[str, float, str]]()
    for name in SETS:
        public = Public.named(name, folder)
        for kind, earlier, batch in splits(public, rng):
            sides = public.side(earlier), public.side(batch)
            for flipped in (0, 0.1, 0.5, 1):
                counts[kind, flipped, found := verdict(*sides, flipped, rng)] += 1
                if (found == "stopped" and not flipped) or (found == "silent" and flipped >= 0.5):
                    print(f"{name}, {kind} ({len(earlier)}, {len(batch)}), {flipped:.0%} flipped: {found}")
    for kind, flipped in dict.fromkeys(key[:2] for key in counts):
        found = ", ".join(f"{counts[kind, flipped, each]} {each}" for each in ("stopped", "warned", "silent"))
        print(f"{kind}, {flipped:.0%} flipped: {found}")


def agreement(full: pl.DataFrame, small: pl.DataFrame) -> str:
    """Means over the traits."""
    both = full.join(small, on=["trait", "id"], suffix="_small")
    value, other = pl.col("genetic_value"), pl.col("genetic_value_small")
    by_trait = both.group_by("trait").agg(
        correlation=pl.corr(value, other),
        slope=pl.cov(value, other) / other.var(),
        spread=other.std() / value.std(),
        reliability=pl.col("reliability_small").mean(),
        full_reliability=pl.col("reliability").mean(),
    )
    return ", ".join(f"{name} {mean:.3f}" for name, mean in by_trait.drop("trait").mean().row(0, named=True).items())


def mice(folder: Path) -> None:
    public, bench, rng = Public.named("mice", folder), Bench(folder), np.random.default_rng(0)
    order, p = rng.permutation(len(public.ids)), len(public.markers)
    training, candidates = np.sort(order[:1400]), np.sort(order[1400:])
    traits = ["Obesity.BMI", "Obesity.BodyLength", "Obesity.EndNormalBW"]
    records = pl.read_csv(data() / "mice/phenotypes.csv", null_values="NA", infer_schema_length=None)
    records = records.select("GENDER", *traits, id="SUBJECT.NAME")[training]
    phenotypes = bench.upload("phenotypes", records.select("id", pl.exclude("id")))
    panels = {
        "55% at random": np.sort(rng.choice(p, int(0.55 * p), replace=False)),
        "10% at random": np.sort(rng.choice(p, p // 10, replace=False)),
        "10% evenly": np.arange(0, p, 10),
        "5% evenly": np.arange(0, p, 20),
    }
    for mapped in (True, False):
        given = {"genotypes": public.upload(bench, training, mapped=mapped), "phenotypes": phenotypes}
        fit = bench.run("fit", given, traits=traits, model={"factors": ["GENDER"]})
        full = bench.run("predict", {"genotypes": public.upload(bench, candidates)}, fit=fit.id)["predictions"]
        for name, panel in panels.items():
            batch = {"genotypes": public.upload(bench, candidates, panel)}
            for imputation in ("auto", "mean") if mapped else ("auto",):
                small = bench.run("predict", batch, fit=fit.id, markers={"imputation": imputation})["predictions"]
                print(f"{name}, {imputation}, {'with' if mapped else 'without'} a map: {agreement(full, small)}")


def reliability(folder: Path) -> None:
    """Traits of heritability 0.5 drawn from the model, and candidates with 10% of the markers or of their calls."""
    for name in ("mice", "pigs", "wheat", "pine", "maize"):
        public, bench, rng = Public.named(name, folder), Bench(folder), np.random.default_rng(0)
        n, p = public.dosages.shape
        order = rng.permutation(n)[:900]
        training, candidates = np.array_split(order, [3 * len(order) // 4])
        values = np.nan_to_num(public.dosages - np.nanmean(public.dosages[training], axis=0)) @ rng.normal(size=(p, 40))
        values /= np.sqrt(values[training].var(axis=0).mean())
        traits = [f"t{k}" for k in range(40)]
        truth = pl.from_numpy(values, traits, orient="row").insert_column(0, pl.Series("id", public.ids))
        records = truth[training].with_columns(pl.col(trait) + rng.normal(size=len(training)) for trait in traits)
        given = {"genotypes": public.upload(bench, training), "phenotypes": bench.upload("phenotypes", records)}
        fit = bench.run("fit", given, traits=traits)
        sparse = np.where(rng.random((n, p)) < 0.1, public.dosages, np.nan)
        batches = {
            "full panel": public.upload(bench, candidates),
            "10% panel": public.upload(bench, candidates, np.arange(0, p, 10)),
            "10% of calls": Public(public.ids, public.markers, sparse, public.ploidy).upload(bench, candidates),
        }
        for kind, batch in batches.items():
            scored = bench.run("predict", {"genotypes": batch}, fit=fit.id)["predictions"]
            scored = scored.join(truth.unpivot(index="id", variable_name="trait"), on=["id", "trait"])
            covered = scored["value"].is_between(scored["lower"], scored["upper"]).mean()
            ratio = ((scored["value"] - scored["genetic_value"]) ** 2).sum() / scored["pev"].sum()
            print(f"{name}, {kind}: coverage {covered:.3f}, squared error over PEV {ratio:.2f}", flush=True)


if __name__ == "__main__":
    for study in (coding, mice, reliability):
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as scratch:
                study(Path(scratch))
