"""From the tests of all markers to what a scan reports."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.markers import Markers, Sample
from kinfold.core.fitting.reported import variance_table
from kinfold.core.scan.joint import NO_FIT, Joint, joint_fit
from kinfold.core.scan.loci import NO_SETS, credible_sets, without_echoes
from kinfold.core.scan.locus_tables import limit_notices, locus_tables
from kinfold.core.scan.null import Null
from kinfold.core.scan.passes import tests_in
from kinfold.core.scan.residuals import TEST_NAME, near_normal
from kinfold.core.scan.selection import Choice
from kinfold.core.scan.significance import familywise_error, inflation, q_values

INFLATED_ABOVE = 1.2


@dataclass(frozen=True)
class Findings:
    tables: dict[str, pl.DataFrame]
    notices: list[Notice]


def findings_of(
    null: Null,
    markers: Markers,
    sample: Sample,
    tests: pl.DataFrame,
    sets: pl.DataFrame | None,
    alpha: float,
    lower_is_better: bool,
) -> Findings:
    """`sample` and `tests` describe each of the `markers` under this null model, in their order.

    `sets` are the credible sets, if each chromosome has found its own.
    """
    converged = null.variances.converged and tests["converged"].all()
    own = tests_in(tests)
    tests = _with_cofactors(tests, null.choice)
    tested, left_out = _tested(null, markers, sample, tests)
    described = _described(null, markers, sample)
    shares = null.genetic_share(tests["effect"].to_numpy() ** 2 * sample.variance)
    tests = tests.with_columns(genetic_variance_share=shares)
    associations = described.filter(tested).hstack(_significance(tests.filter(tested), alpha, converged))
    hits = markers.subset(tested).subset((associations["significant"] & ~associations["cofactor"]).to_numpy())
    joint = joint_fit(null, hits) if associations["significant"].any() else NO_FIT
    summary = _summary(null, associations, joint, alpha, converged)
    if not associations["significant"].any():
        sets = NO_SETS
    elif sets is None:
        sets = credible_sets(null, markers.subset(tested), own.subset(tested), summary["threshold"].item())
    else:
        sets = without_echoes(null, markers, sets, summary["threshold"].item())
    loci = locus_tables(null, markers, sets, lower_is_better)
    tables = {
        "summary": summary.with_columns(loci=pl.lit(len(loci["loci"]), pl.Int64)),
        **{name: _labelled(table, null) for name, table in loci.items()},
        "associations": _labelled(associations, null),
        "joint": _labelled(joint.coefficients, null),
        "variance_components": _labelled(variance_table(null.variances, null.trait).drop("trait"), null),
        "excluded": left_out,
    }
    notices = [*_null_notices(null, converged), *_test_notices(null), *joint.notices, *limit_notices(null, sets)]
    return Findings(tables, [*notices, *_inflation_notices(null, summary)])


def _tested(null: Null, markers: Markers, sample: Sample, tests: pl.DataFrame) -> tuple[Bools, pl.DataFrame]:
    """The markers that have a test, and the others with their reasons."""
    testable, left_out = markers.testable(sample, null.trait)
    explained = testable & tests["se"].is_nan().to_numpy()
    reason = "the model's fixed effects already explain it"
    left_out = gather([left_out, excluded("marker", markers.table["marker"].filter(explained), reason, null.trait)])
    tested = testable & ~explained
    if not tested.any():
        reasons = "; ".join(left_out["reason"].unique(maintain_order=True))
        advice = "Relax `markers`, add records, or use fewer fixed terms."
        raise InputError("no_markers", f"No marker can be tested for {quoted([null.trait])}: {reasons}. {advice}")
    return tested, left_out


def _described(null: Null, markers: Markers, sample: Sample) -> pl.DataFrame:
    return markers.table.select(
        "marker",
        "chromosome",
        "position",
        "effect_allele",
        "other_allele",
        frequency=sample.frequency,
        n=pl.lit(null.records, pl.Int64),
        called=sample.called,
    )


def _with_cofactors(tests: pl.DataFrame, choice: Choice | None) -> pl.DataFrame:
    """A scan cannot test its cofactors, or markers that repeat them, so these keep the tests that chose them."""
    tests = tests.with_columns(cofactor=False)
    if choice is None:
        return tests
    untested = tests.filter(pl.col("se").is_nan()).select("row")
    earlier = pl.DataFrame(vars(choice.tests)).join(untested, on="row").with_columns(cofactor=True)
    return tests.update(earlier, on="row")


def _significance(tests: pl.DataFrame, alpha: float, converged: bool) -> pl.DataFrame:
    p = 10.0 ** -tests["neg_log10_p"].to_numpy()
    return tests.select(
        "effect",
        "se",
        statistic=pl.col("effect") / pl.col("se"),
        p_value=p,
        neg_log10_p="neg_log10_p",
        q_value=q_values(p),
        r_squared="r_squared",
        residual_variance="residual_variance",
        significant=(p <= alpha / len(p)) & converged,
        genetic_variance_share="genetic_variance_share",
        test=TEST_NAME,
        cofactor="cofactor",
    )


def _summary(null: Null, associations: pl.DataFrame, joint: Joint, alpha: float, converged: bool) -> pl.DataFrame:
    row = {
        "trait": null.trait,
        "n": null.records,
        "individuals": len(null.analysed),
        "markers_tested": len(associations),
        "threshold": alpha / len(associations),
        "significant": associations["significant"].sum(),
        "familywise_error_unadjusted": familywise_error(alpha, len(associations)),
        "inflation": inflation(associations["p_value"].to_numpy()),
        "heritability": null.variances.heritability if null.grid_value is None else null.grid_value,
        "converged": converged,
        "sum_r_squared": float(np.sum(associations["r_squared"].to_numpy())),
        "joint_r_squared": joint.r_squared,
        "joint_adjusted_r_squared": joint.adjusted_r_squared,
        "joint_f": joint.f,
        "joint_residual_se": joint.residual_se,
        "joint_genetic_variance_share": joint.genetic_variance_share,
        "cofactors": null.cofactors,
        "test": "saddlepoint" if (associations["test"] == "saddlepoint").any() else null.shape.test,
        "residual_skewness": null.shape.skewness,
        "residual_excess_kurtosis": null.shape.excess_kurtosis,
    }
    return pl.DataFrame([row])


def _labelled(table: pl.DataFrame, null: Null) -> pl.DataFrame:
    labels = {"trait": pl.lit(null.trait)}
    if null.grid_value is not None:
        labels["heritability"] = pl.lit(null.grid_value, pl.Float64)
    return table.with_columns(**labels).select(*labels, *table.columns)


def _null_notices(null: Null, converged: bool) -> list[Notice]:
    if converged:
        return list(null.notices)
    message = (
        f"The variances of {quoted([null.trait])} did not converge, so its p-values cannot be relied on and no marker "
        "is called significant. Try a simpler model, or give `variances`."
    )
    return [*(each for each in null.notices if each.code != "not_converged"), Notice("not_converged", message)]


def _test_notices(null: Null) -> list[Notice]:
    shape = null.shape
    if shape.test != "t" or near_normal(shape.skewness, shape.excess_kurtosis):
        return []
    message = (
        f"The residuals of {quoted([null.trait])} are far from normal (skewness {shape.skewness:.1f}, excess kurtosis "
        f"{shape.excess_kurtosis:.1f}), so the t test finds false hits among rare alleles. Leave `test` out."
    )
    return [Notice("non_normal_residuals", message)]


def _inflation_notices(null: Null, summary: pl.DataFrame) -> list[Notice]:
    value = summary["inflation"].item()
    if value <= INFLATED_ABOVE or summary["markers_tested"].item() < 200 or null.grid_value is not None:
        return []
    message = (
        f"The test statistics of {quoted([null.trait])} are {value:.2f} times their size under no effect. Many small "
        "effects can do that, and so can family or population structure that the model misses, which gives false hits."
    )
    return [Notice("inflated_statistics", message)]
