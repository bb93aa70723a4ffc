"""Samples entered twice."""

import numpy as np
import polars as pl
import pytest

from kinfold.core.base.workspace import no_progress
from kinfold.core.simulation.populations import Families

N = 60
IDS = [f"{run}{i:02}" for run in "AB" for i in range(N)]
SCHEMES = [{"folds": 4}, {"method": "random_splits", "test_size": 30, "repeats": 4}]


@pytest.fixture(scope="module")
def dosages():
    """Sixty individuals in six families, and a second run of each with one call in a hundred wrong."""
    rng = np.random.default_rng(0)
    first = Families(N, 400, families=6).draw(0, rng, no_progress).dosages.astype(int)
    return np.vstack([first, (first + (rng.random(first.shape) < 0.01)) % 3])


@pytest.fixture(scope="module")
def twice(lab, dosages):
    """Runs a job on pure noise. `error` is the standard deviation of a second record about the first."""
    ids = pl.DataFrame({"id": IDS})
    genotypes = lab.upload("genotypes", ids.hstack(pl.DataFrame(dosages)))

    def run(error, traits=1, type="validate", refused=False, data=None, **fields):
        rng = np.random.default_rng(1)
        y = rng.normal(size=(N, traits))
        records = pl.DataFrame(np.vstack([y, y + error * rng.normal(size=y.shape)]).round(3))
        data = (data or {"genotypes": genotypes}) | {"phenotypes": lab.upload("phenotypes", ids.hstack(records))}
        fields |= {"bootstrap": 0} if type == "validate" else {}
        return (lab.refusal if refused else lab.run)(type, data=data, traits=records.columns, seed=1, **fields)

    return run


@pytest.mark.parametrize("scheme", SCHEMES)
def test_noise_entered_twice_predicts_nothing(twice, scheme):
    """The mean of eight traits has a standard error of about 0.06."""
    kept, parted = (twice(0, 8, scheme=scheme, duplicates=choice) for choice in ("together", "ignore"))
    assert abs(kept["summary"]["predictive_ability"].mean()) < 0.15
    assert parted["summary"]["predictive_ability"].mean() > 0.5


@pytest.mark.parametrize("scheme", [*SCHEMES, {"method": "holdout", "test_ids": IDS[:10]}])
def test_by_default_duplicates_and_no_sibs_stay_on_one_side(twice, scheme):
    job = twice(1, scheme=scheme)
    assert job["duplicates"].rows() == list(zip(IDS[N:], IDS[:N], strict=True))
    assert "stayed on one side" in job.warnings["duplicates"]
    tested = job["predictions"].group_by("repeat", "fold", pl.col("id").str.slice(1)).len()
    assert set(tested["len"]) == {2} and not job["predictions"]["seen"].any()


def test_a_kinship_shows_those_with_few_errors(lab, twice, dosages):
    """Three of the 400 calls are one allele off."""
    again = dosages[:N].copy()
    again[:, :3] = abs(again[:, :3] - 1)
    W = np.vstack([dosages[:N], again]) - dosages.mean(axis=0)
    kinship = lab.upload("kinship", pl.DataFrame({"id": IDS}).hstack(pl.DataFrame(W @ W.T / 200, IDS)))
    job = twice(1, data={"kinship": kinship}, models={"m": {"relationship": "kinship"}}, scheme={"folds": 2})
    assert job["duplicates"].rows() == list(zip(IDS[N:], IDS[:N], strict=True))


def test_leave_one_out_counts_them_as_seen_unless_told_to_keep_them_together(twice):
    parted, kept = (twice(1, scheme={"method": "leave_one_out"}, duplicates=each) for each in ("check", "together"))
    assert parted["summary"].select("splits", "seen_individuals").row(0) == (2 * N, 2 * N)
    assert kept["summary"].select("splits", "seen_individuals").row(0) == (N, 0)


def test_a_learning_curve_tests_no_duplicate_of_its_training_set(twice):
    curve = {"type": "learning_curve", "sizes": [61], "test_size": 59, "repeats": 3}
    kept, parted = (twice(0, **curve, duplicates=choice)["runs"] for choice in ("together", "ignore"))
    assert set(kept["test_records"]) == {58}
    assert kept["test_predictive_ability"].mean() < 0.3 < parted["test_predictive_ability"].mean()


@pytest.mark.parametrize("type", ["validate", "learning_curve"])
@pytest.mark.parametrize("error", [0, 0.01])
def test_copied_records_stop_the_job(twice, type, error):
    message = twice(error, type=type, refused=True)
    assert "agree too closely for chance: 'A00', 'B00'" in message and "`together`" in message


def test_true_clones_of_a_very_heritable_trait_do_not(twice):
    assert len(twice(0.2, 5, scheme={"folds": 2})["duplicates"]) == N
