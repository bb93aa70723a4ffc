"""A fit's report compares candidates with checks on the total value."""

from kinfold.worker.jobs.fit.check_varieties import against_checks
from kinfold.worker.jobs.fit.values import TOTAL
from kinfold.worker.views.findings import Outcome
from tests.models.test_total_value import clones


def test_named_checks_are_compared_on_their_total_value(bench):
    _, data, *_ = clones(bench, 2, 150, [], 3)
    fit = bench.run("fit", data, traits=["y"], model={"factors": ["site"]})
    table = fit["predictions"].sort("total_rank")
    checks = [table["id"][7], table["id"][30], "misspelt"]
    outcome = Outcome({"spec": bench.inputs[fit.id].spec | {"checks": checks}}, bench.root / fit.id)
    missing, compared = against_checks("y", table, TOTAL, outcome)
    assert "misspelt" in missing.headline
    assert compared.headline == f"y: 7 of 68 candidates are predicted to beat the best check, {checks[0]}"
    assert table["rank"][7] != 8
