import numpy as np
import polars as pl
import pytest

from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate
from kinfold.core.simulation.trials import Trial
from tests.validation.lab import Lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


@pytest.fixture(scope="package")
def plants():
    """60 individuals in 6 families, with two traits in three environments."""
    trial = Trial(environments=3, environment_variance=9, gxe_variance=0.2)
    return simulate(Families(60, 120, 3, 8, 6), Polygenic(20, 0.6, 0.5), trial, ["a", "b"], seed=7)


@pytest.fixture(scope="package")
def genotypes(lab, plants):
    return lab.data(plants)["genotypes"]


@pytest.fixture(scope="package")
def plots(plants):
    return plants.phenotypes.select("id", "family", "environment", "a", "b")


@pytest.fixture(scope="package")
def lines(plots):
    """One record each, with columns for every kind of term."""
    rng = np.random.default_rng(1)
    columns = {"year": 2020 + np.arange(60) % 4, "age": rng.normal(size=60), "plots": rng.integers(1, 5, 60)}
    return plots.filter(environment="E1").with_columns(sex=pl.Series(rng.choice(["f", "m"], 60)), **columns)


@pytest.fixture(scope="package")
def validate(lab, genotypes):
    """Runs a validation of a table of phenotypes."""

    def run(table, *, refused=False, **fields):
        data = {"genotypes": genotypes, "phenotypes": lab.upload("phenotypes", table)}
        fields = {"data": data, "traits": ["a"], "seed": 1, "bootstrap": 0} | fields
        return (lab.refusal if refused else lab.run)("validate", **fields)

    return run
