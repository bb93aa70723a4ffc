"""What is reported about one trait's variances."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.study import LEVEL
from kinfold.core.mixed.terms import Role

SIDES = special.ndtri([(1 - LEVEL) / 2, (1 + LEVEL) / 2])
"""An interval's ends, in standard errors."""


@dataclass(frozen=True)
class Component:
    """A variance, or with `other_trait` a covariance and its correlation. NaN stands for what is not known."""

    name: str
    role: Role
    estimate: float
    se: float = np.nan
    boundary: bool = False
    other_trait: str | None = None
    correlation: float = np.nan
    correlation_se: float = np.nan
    bounds: tuple[float, float] | None = None

    def interval(self) -> Floats:
        """A variance's is taken on the log scale, where it is nearer to normal, unless draws gave `bounds`."""
        if self.bounds:
            return np.array(self.bounds)
        if self.other_trait:
            return np.asarray(self.estimate + SIDES * self.se)
        with np.errstate(over="ignore"):
            return np.asarray(self.estimate * np.exp(SIDES * self.se / (self.estimate or np.nan)))

    def correlation_interval(self) -> Floats:
        """On the scale of Fisher's z. There is none at ±1."""
        r = self.correlation if abs(self.correlation) < 1 - 1e-6 else np.nan
        return np.asarray(np.tanh(np.arctanh(r) + SIDES * self.correlation_se / (1 - r**2)))


@dataclass(frozen=True)
class Variances:
    """One trait's variances, then its covariances with the traits after it. `genetic_sd` is √(d σg²).

    `total_sd` is that of the total value. They were estimated from that many `records`, or from 0 if given.
    `gxe_rank` is 0 unless the environments have factors.
    `of_effects` has the variance of each of the `Effects`, for each unit of its kernel.
    A fit `reproduces` records if a residual variance is zero, of this trait or of some combination of the traits.
    """

    components: tuple[Component, ...]
    log_likelihood: float
    converged: bool = True
    heritability: float = np.nan
    heritability_se: float = np.nan
    genetic_sd: float = np.nan
    total_sd: float = np.nan
    entry_mean_heritability: float = np.nan
    reproduces: bool = False
    records: int = 0
    gxe_rank: int = 0
    among_environments: Floats | None = None
    of_effects: Mapping[str, float] = field(default_factory=dict)

    @property
    def by_name(self) -> dict[str, float]:
        return {each.name: each.estimate for each in self.components if each.other_trait is None}


def variance_table(variances: Variances, trait: str) -> pl.DataFrame:
    rows = (
        {"component": each.name, "trait": trait, "other_trait": each.other_trait or trait}
        | {name: getattr(each, name) for name in ("estimate", "se", "boundary", "correlation", "correlation_se")}
        | dict(zip(("lower", "upper"), each.interval(), strict=True))
        | dict(zip(("correlation_lower", "correlation_upper"), each.correlation_interval(), strict=True))
        for each in variances.components
    )
    return pl.DataFrame(list(rows), infer_schema_length=None)


def variance_notices(variances: Variances, trait: str) -> list[Notice]:
    consequences = {
        "genetic": "The records show no genetic differences that the relationships can explain.",
        "residual": "The model then reproduces the records that have it. Reliabilities and intervals allow for more.",
    }
    vanished = defaultdict(list)
    # A smooth part without variance is only a surface that is straight that way, which is common.
    for each in variances.components:
        if each.boundary and each.other_trait is None and each.role != "spatial":
            vanished[each.role if each.name.startswith("gxe[") else each.name].append(each)
    notices = [
        Notice(
            "boundary_estimate",
            f"For {quoted([trait])}, the {quoted(each.name for each in own)} variance is estimated at its boundary, "
            f"zero. {consequences.get(own[0].name.partition('[')[0], 'That term adds nothing to the model.')}",
        )
        for own in vanished.values()
    ]
    if not variances.converged:
        message = f"The variances of {quoted([trait])} did not converge, so nobody is ranked. Try a simpler model."
        notices.append(Notice("not_converged", message))
    return [*notices, *_among_environments(variances, trait)]


def _among_environments(variances: Variances, trait: str) -> Iterator[Notice]:
    if (sigma := variances.among_environments) is None or not variances.records:
        return
    varies = np.diag(sigma) > 0
    sds = np.sqrt(np.diag(sigma)[varies])
    correlations = sigma[np.ix_(varies, varies)] / np.outer(sds, sds)
    is_said = any(each.boundary and each.role in ("genetic", "interaction") for each in variances.components)
    subject = f"For {quoted([trait])}, the genetic covariance"
    if np.isnan(correlations).any():
        reason = "since they share no individuals or relatives. The values of each in the other rest on an assumption."
        yield Notice("unknown_covariance", f"{subject} of some environments is null, {reason}")
    elif not is_said and (rank := np.sum(np.linalg.eigvalsh(correlations) > 1e-6)) < len(sds):
        advice = "The predictions stand, but a `factor_analytic` `gxe_covariance` may serve as well."
        yield Notice("singular_covariance", f"{subject} of {len(sds)} environments has rank {rank}. {advice}")
