"""What a job says that it needs: at submission from the summaries of its datasets, and then from its data."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from kinfold.worker.jobs.fit.run import FIT
from tests.harness.textbook import Panel

PANEL = Panel.of(np.random.default_rng(0), individuals=200, markers=300)


@pytest.fixture
def data(bench):
    rng = np.random.default_rng(1)
    line, site = np.arange(200).repeat(3), rng.integers(6, size=600)
    columns = {"id": np.array(PANEL.ids)[line], "year": line // 10, "y": rng.normal(size=600), "site": site}
    records = pl.DataFrame(columns | {"nested": 5 * site + line % 5, "crossed": rng.integers(30, size=600)})
    return {"genotypes": bench.upload("genotypes", PANEL.table()), "phenotypes": bench.upload("phenotypes", records)}


def measured(bench, data, **fields):
    """The bytes that the data add to what was known at submission."""
    bench.run("fit", data, traits=["y"], **fields)
    return bench.costs[-1].memory - bench.costs[0].memory


def test_combinations_of_classes_are_counted(bench, data):
    nested, crossed = (measured(bench, data, model={"factors": [["site", each]]}) for each in ("nested", "crossed"))
    assert nested == measured(bench, data, model={"factors": ["nested"]})
    assert crossed > 1.3 * nested


@pytest.mark.parametrize(("op", "value"), [("lt", 2), ("gt", 17), ("in", [3, 4]), ("not_in", list(range(18)))])
def test_only_the_records_that_where_keeps_are_counted(bench, data, op, value):
    assert measured(bench, data, where=[{"column": "year", "op": op, "value": value}]) < measured(bench, data) / 5


def test_at_submission_a_job_costs_what_its_summaries_prove(bench, data):
    large = {"individuals": 100_000, "records": 100_000, "markers": 100_000, "filled": {"y": 100_000}, "call_rate": 1}
    inputs = {name: replace(each, summary=each.summary | large) for name, each in bench.inputs.items()}
    spec = FIT.spec(type="fit", data=data, traits=["y"])
    few = FIT.spec(type="fit", data=data, traits=["y"], where=[{"column": "year", "op": "lt", "value": 2}])
    assert FIT.assess(few, inputs).memory < 1e9 < 4 * 100_000**2 < FIT.assess(spec, inputs).memory
