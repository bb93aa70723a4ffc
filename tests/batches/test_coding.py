"""Plain dosages that count other alleles are stopped, and honest batches are not."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base.errors import InputError
from kinfold.core.data.coding import Side, check_coding
from kinfold.core.data.genotypes import Genotypes
from kinfold.worker.datasets.run import DATASET, DatasetSpec
from tests.batches.breeding import CANDIDATES, TRAINING, combine, descendants, founders, predict
from tests.harness.textbook import Panel


def warnings_of(earlier, batch):
    rows = np.arange(earlier.shape[1])
    sides = (Side(Genotypes.of(Panel(each).ids, each), rows, np.zeros(len(rows), bool)) for each in (earlier, batch))
    return [notice.code for notice in check_coding(*sides, "the batch")]


@pytest.mark.parametrize(("step", "code"), [(1, "opposite_coding"), (2, "mixed_coding"), (7, "mixed_coding")])
def test_flipped_dosages_are_stopped_until_they_are_flipped_or_vouched_for(bench, program, step, code):
    dosages = program.panel.dosages.copy()
    dosages[:, ::step] = 2 - dosages[:, ::step]
    first, fit, flip = program.upload(bench, TRAINING), program.fit(bench), step == 1 or program.panel.names[::step]
    honest, flipped = program.upload(bench, CANDIDATES), program.upload(bench, CANDIDATES, dosages=dosages)
    assert bench.refusal("predict", {"genotypes": flipped}, fit=fit.id).startswith(code)
    assert bench.refusal("predict", {"genotypes": honest}, fit=fit.id, flip=flip).startswith(code)
    with pytest.raises(InputError, match=r"source number 2.* `flip`"):
        combine(bench, first, flipped)

    right, recoded = predict(bench, fit, honest), predict(bench, fit, flipped, flip=flip)
    assert_allclose(recoded["predictions"]["genetic_value"], right["predictions"]["genetic_value"])
    assert not right.warnings and not recoded.warnings
    assert combine(bench, first, flipped, flip=flip)["markers"].equals(combine(bench, first, honest)["markers"])
    assert not predict(bench, fit, flipped, trust_markers=True).warnings
    assert not combine(bench, first, flipped, trust_markers=True).warnings


def test_flip_must_name_markers_that_exist(bench, program):
    data = {"genotypes": program.upload(bench, CANDIDATES)}
    assert bench.refusal("predict", data, fit=program.fit(bench).id, flip=["m001"]).startswith("unknown_marker")


def test_a_later_source_is_held_to_the_one_that_can_tell(bench, program):
    first, second = program.upload(bench, slice(1)), program.upload(bench, slice(1, 200))
    half = np.where(np.arange(300) % 2, 2 - program.panel.dosages, program.panel.dosages)
    with pytest.raises(InputError, match="source number 3"):
        combine(bench, first, second, program.upload(bench, CANDIDATES, dosages=half))


def test_flips_show_without_linkage_and_without_rare_alleles():
    rng = np.random.default_rng(0)
    unlinked = rng.binomial(2, rng.uniform(0.05, 0.95, 600), (200, 600)).astype(float)
    parents = np.array([np.zeros(600), np.ones(600)], bool)
    for dosages in (unlinked, descendants(rng, parents, 200)):
        with pytest.raises(InputError, match="At some markers"):
            warnings_of(dosages[:150], np.where(rng.random(600) < 0.5, 2 - dosages[150:], dosages[150:]))


def test_files_that_each_count_their_own_minor_allele_are_stopped():
    rng = np.random.default_rng(0)
    earlier, batch = np.split(rng.binomial(2, rng.uniform(0.05, 0.95, 3000), (400, 3000)).astype(float), [300])
    major = earlier.mean(axis=0) > 1
    earlier, batch = np.where(major, 2 - earlier, earlier), np.where(major, 2 - batch, batch)
    assert warnings_of(earlier, batch) == []
    with pytest.raises(InputError, match="rarer among their own"):
        warnings_of(earlier, np.where(batch.mean(axis=0) > 1, 2 - batch, batch))


def test_backcrosses_and_testcrosses_pass_although_no_frequency_is_above_a_half():
    rng = np.random.default_rng(0)
    for frequency in (0.5, rng.beta(0.3, 0.3, 3000)):
        crosses = (rng.random((120, 3000)) < frequency).astype(float)
        for size in (1, 20):
            assert set(warnings_of(crosses[:100], crosses[-size:])) <= {"alleles_unchecked"}


@pytest.mark.parametrize("seed", range(5))
def test_families_strangers_and_tiny_batches_pass(seed):
    rng = np.random.default_rng(seed)
    pool = founders(rng, 16, 600)
    earlier, family = descendants(rng, pool[:8], 100), descendants(rng, pool[:2], 60, inbred=True)
    strangers, other_family = descendants(rng, pool[8:], 60), descendants(rng, pool[8:10], 60, inbred=True)
    for batch in (family, strangers, other_family, strangers[:2], other_family[:3], family[:5]):
        assert set(warnings_of(earlier, batch) + warnings_of(batch, earlier)) <= {"alleles_unchecked"}
    assert set(warnings_of(family, other_family)) <= {"alleles_unchecked"}
    assert warnings_of(earlier, descendants(rng, pool[:8], 1)) == ["alleles_unchecked"]
    assert warnings_of(earlier, descendants(rng, pool[:8], 50)) == []


def test_flint_after_dent_passes_unless_it_is_flipped(shared):
    folder = shared / "data/maize_hybrids"
    lines = pl.read_csv(folder / "parents.csv").join(pl.read_csv(folder / "genotypes.csv.gz"), on="id")
    dent, flint = (lines.filter(group=name).drop("id", "group").to_numpy() * 1.0 for name in ("dent", "flint"))
    for earlier, batch in ((dent, flint), (flint, dent)):
        assert warnings_of(earlier, batch) == ["alleles_unchecked"]
        with pytest.raises(InputError, match="upside down"):
            warnings_of(earlier, 2 - batch)
        with pytest.raises(InputError, match="At some markers"):
            warnings_of(earlier, np.where(np.random.default_rng(0).random(7000) < 0.5, 2 - batch, batch))


@pytest.fixture
def nameless(bench, program):
    """Uploads in BLUPF90's format, which names no markers."""

    def upload(individuals, markers):
        calls = program.panel.dosages[individuals, markers].astype(int)
        rows = zip(program.panel.ids[individuals], calls, strict=True)
        (path := bench.root / "snp.txt").write_text("".join(f"{name} {''.join(map(str, row))}\n" for name, row in rows))
        return bench._run(DATASET, DatasetSpec(kind="genotypes"), "genotypes", [path]).id

    return upload


@pytest.mark.parametrize("summary_says", [True, False])
def test_markers_that_are_only_numbered_must_be_as_many(bench, program, nameless, summary_says):
    first = combine(bench, nameless(slice(100), slice(None)), nameless(slice(100, 200), slice(None))).id
    same, fewer = nameless(CANDIDATES, slice(None)), nameless(CANDIDATES, slice(250))
    for dataset in () if summary_says else (first, same, fewer):
        del bench.inputs[dataset].summary["invented_names"]
    fit = program.fit(bench, first)
    assert not predict(bench, fit, same).warnings
    assert bench.refusal("predict", {"genotypes": fewer}, fit=fit.id).startswith("unnamed_markers")
    for sources in ((first, fewer), (fewer, first)):
        with pytest.raises(InputError, match="only by position"):
            combine(bench, *sources)
    assert "imputed_genotypes" in predict(bench, fit, fewer, trust_markers=True).warnings


def test_numbers_that_a_user_gave_are_names(bench, program):
    table = program.panel.table().rename({name: f"snp{j + 1}" for j, name in enumerate(program.panel.names)})
    first = combine(bench, bench.upload("genotypes", table[:100]), bench.upload("genotypes", table[100:200])).id
    done = predict(bench, program.fit(bench, first), bench.upload("genotypes", table[200:, :251]))
    assert "imputed_genotypes" in done.warnings
