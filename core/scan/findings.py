"""From the tests of all markers to what a scan reports."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.errors import InputError, Notice, quoted
from kinfold.core.exclusions import excluded, gather
from kinfold.core.markers import Markers
from kinfold.core.models.variances import variance_table
from kinfold.core.scan.joint import Joint, joint_fit
from kinfold.core.scan.nulls import Null
from kinfold.core.scan.significance import familywise_error, inflation, neg_log10_p, q_values

INFLATED_ABOVE = 1.2


@dataclass(frozen=True)
class Findings:
    tables: dict[str, pl.DataFrame]
    notices: list[Notice]


def findings_of(null: Null, markers: Markers, tests: pl.DataFrame, alpha: float) -> Findings:
    """`tests` has a row for each of the `markers` under this null model, in their order."""
    sample = markers.among(null.analysed)
    testable, left_out = markers.testable(sample, null.trait)
    explained = testable & tests["se"].is_nan().to_numpy()
    reason = "the model's fixed effects already explain it"
    left_out = gather([left_out, excluded("marker", markers.table["marker"].filter(explained), reason, null.trait)])
    tested = testable & ~explained
    if not tested.any():
        reasons = "; ".join(left_out["reason"].unique(maintain_order=True))
        advice = "Relax `markers`, add records, or use fewer fixed terms."
        raise InputError("no_markers", f"No marker can be tested for {quoted([null.trait])}: {reasons}. {advice}")
    described = markers.table.select(
        "marker",
        "chromosome",
        "position",
        "effect_allele",
        "other_allele",
        frequency=sample.frequency,
        n=pl.lit(null.records, pl.Int64),
        called=sample.called,
    )
    associations = described.filter(tested).hstack(_significance(tests.filter(tested), null.scanner.df[0], alpha))
    joint = joint_fit(null, markers.subset(tested).subset(associations["significant"].to_numpy()))
    summary = _summary(null, associations, joint, alpha)
    tables = {
        "summary": summary,
        "associations": _labelled(associations, null),
        "joint": _labelled(joint.coefficients, null),
        "variance_components": _labelled(variance_table(null.variances, null.trait).drop("trait"), null),
        "excluded": left_out,
    }
    return Findings(tables, [*null.notices, *joint.notices, *_inflation_notices(null, summary)])


def _significance(tests: pl.DataFrame, df: float, alpha: float) -> pl.DataFrame:
    statistic = (tests["effect"] / tests["se"]).to_numpy()
    strength = neg_log10_p(statistic, df)
    p = 10.0**-strength
    return tests.select(
        "effect",
        "se",
        statistic=statistic,
        p_value=p,
        neg_log10_p=strength,
        q_value=q_values(p),
        r_squared="r_squared",
        residual_variance="residual_variance",
        significant=p <= alpha / len(p),
    )


def _summary(null: Null, associations: pl.DataFrame, joint: Joint, alpha: float) -> pl.DataFrame:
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
        "converged": null.variances.converged,
        "sum_r_squared": float(np.sum(associations["r_squared"].to_numpy())),
        "joint_r_squared": joint.r_squared,
        "joint_adjusted_r_squared": joint.adjusted_r_squared,
        "joint_f": joint.f,
        "joint_residual_se": joint.residual_se,
    }
    return pl.DataFrame([row])


def _labelled(table: pl.DataFrame, null: Null) -> pl.DataFrame:
    labels = {"trait": pl.lit(null.trait)}
    if null.grid_value is not None:
        labels["heritability"] = pl.lit(null.grid_value, pl.Float64)
    return table.with_columns(**labels).select(*labels, *table.columns)


def _inflation_notices(null: Null, summary: pl.DataFrame) -> list[Notice]:
    value = summary["inflation"].item()
    if value <= INFLATED_ABOVE or summary["markers_tested"].item() < 200 or null.grid_value is not None:
        return []
    message = (
        f"The test statistics of {quoted([null.trait])} are {value:.2f} times their size under no effect. Many small "
        "effects can do that, and so can family or population structure that the model misses, which gives false hits."
    )
    return [Notice("inflated_statistics", message)]
