"""The ability within families, and where the families come from."""

import numpy as np
import pytest

from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate
from kinfold.core.simulation.trials import Trial

WITHIN = "within_family_ability"


@pytest.fixture(scope="module")
def crosses():
    """120 individuals in 6 families that share hardly a parent."""
    return simulate(Families(120, 300, founders=200, families=6), Polygenic(heritability=0.9), Trial(), ["y"], seed=1)


@pytest.fixture(scope="module")
def uploads(lab, crosses):
    return lab.data(crosses, ("genotypes", "pedigree"))


@pytest.fixture(scope="module")
def records(crosses):
    return crosses.phenotypes.select("id", "family", "y")


@pytest.fixture(scope="module")
def run(lab, uploads):
    def validate(table, *kinds, type="validate", **fields):
        data = {kind: uploads[kind] for kind in kinds or ["genotypes"]}
        data["phenotypes"] = lab.upload("phenotypes", table)
        own = {"scheme": {"folds": 3}, "bootstrap": 100} if type == "validate" else {}
        return lab.run(type, data=data, traits=["y"], seed=1, **own | fields)

    return validate


def test_family_means_raise_the_pooled_ability_alone(run, records):
    means = 3 * records["family"].rank("dense").to_numpy()
    job = run(records.with_columns(y=means + np.random.default_rng(0).normal(size=120)))
    assert job.metric("predictive_ability", "lower") > 0.7
    assert job.metric(WITHIN, "lower") < 0 < job.metric(WITHIN, "upper")


def test_markers_rank_sibs_and_a_pedigree_cannot(run, records):
    job = run(records, "genotypes", "pedigree", models={"markers": {}, "pedigree": {"relationship": "pedigree"}})
    assert job.metric(WITHIN, "lower", model="markers") > 0
    assert job.metric("predictive_ability", "lower", model="pedigree") > 0
    assert job.metric(WITHIN, model="pedigree") == 0 < job.metric(WITHIN, "upper", model="pedigree")


@pytest.mark.parametrize(
    ("column", "kinds", "families", "source"),
    [
        ("Cross_ID", ["genotypes"], "auto", "the column Cross_ID"),
        ("kin", ["genotypes"], {"column": "kin"}, "the column kin"),
        ("kin", ["genotypes", "pedigree"], "pedigree", "the full sibs of the pedigree"),
        ("kin", ["genotypes"], "auto", "the relationships"),
        ("family", ["genotypes"], "relationships", "the relationships"),
    ],
)
def test_every_source_finds_the_true_families(run, records, column, kinds, families, source):
    job = run(records.rename({"family": column}), *kinds, families=families, bootstrap=0)
    found = job["predictions"].join(records, "id", suffix="_true")
    assert job["summary"]["family_source"].item() == source
    assert found["family"].n_unique() == found.select("family", "family_true").n_unique() == 6


def test_without_sibs_in_a_test_set_there_is_no_ability_within_families(run, records):
    job = run(records, families={"column": "family"}, scheme={"method": "leave_one_out"}, bootstrap=0)
    assert job.metric(WITHIN) is None and job.metric("predictive_ability") > 0


def test_a_learning_curve_has_it_too(run, records):
    summary = run(records, type="learning_curve", sizes=[80], repeats=3)["summary"].row(0, named=True)
    assert 0 < summary[WITHIN] < summary["predictive_ability"]


@pytest.mark.parametrize(
    ("families", "words"),
    [
        ({"column": "environment"}, "have more than one value"),
        ({"column": "famly"}, "Did you mean 'family'"),
        ("pedigree", "need `data.pedigree`"),
    ],
)
def test_refusals_name_the_cause(validate, plots, families, words):
    assert words in validate(plots, models={"m": {"factors": ["environment"]}}, families=families, refused=True)
