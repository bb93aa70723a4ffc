"""What the chains say, in the trait's own units and the design's own terms. Every chain counts alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.study import LEVEL
from kinfold.core.design.links import markers_of
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.effects import Draws, Effects, Loads
from kinfold.core.fitting.liability import Link
from kinfold.core.fitting.reported import Component, Variances
from kinfold.core.methods.bayes.chains import Chain, Scalars
from kinfold.core.methods.bayes.convergence import disagreement, pooled, r_hat
from kinfold.core.methods.bayes.regression import Regression
from kinfold.core.methods.bayes.windows import window_table
from kinfold.core.methods.method import TraitFit
from kinfold.core.methods.threshold.separation import Separated
from kinfold.core.screening.outliers import Outlier, outlier_table, outliers_among

LEAST_UNEXPLAINED = 0.05
WORST_R_HAT = 1.1
FEWEST_SAMPLES = 40
"""Past either, in any watched genetic value, a fit has not converged. Chains of an open length aim well within both."""
MOST_DISAGREEMENT = 0.1
"""A score has converged all the same if its chains agree so well on all but the scale."""


@dataclass(frozen=True)
class Posterior:
    regression: Regression
    chains: Sequence[Chain]

    def means(self) -> TraitFit:
        """All that a prediction needs. A marker's effect is the mean of its expectations, which is the less noisy."""
        training, variances = self.regression.training, self._variances()
        means = np.mean([np.append(chain.expected[1], chain.means) for chain in self.chains], axis=0)
        of_scores = Separated.of(training).notices if self.regression.is_ordinal else []
        return TraitFit(
            training,
            effects=self._effects(means[:, None], first=True),
            variances=variances,
            covariances={(training.trait,): {name: np.array([[each]]) for name, each in variances.by_name.items()}},
            notices=(*training.notices, *of_scores, *self._notices()),
            link=self._link(),
            diagnostics={
                "r_hat": self._r_hat,
                "effective_samples": self._samples,
                "iterations": max(chain.iterations for chain in self.chains),
                "inclusion": self._mean(self._scalars.inclusion),
            },
        )

    def in_full(self, window: int | None) -> TraitFit:
        regression = self.regression
        design = regression.training.design
        effects = self._effects(np.concatenate([chain.draws for chain in self.chains]).T)
        drawn = Scalars.of(np.concatenate([chain.drawn for chain in self.chains]), regression)
        chance, mean, square = np.mean([chain.expected for chain in self.chains], axis=0)
        se = np.sqrt(np.maximum(square - mean**2, 0)) * np.abs(regression.markers.steps) * regression.unit
        columns = pl.DataFrame({"se": se, "inclusion_probability": np.minimum(chance, 1)})[self._marker_places]
        windows = window_table(
            markers_of(design.study),
            design.population.genotype_rows[regression.training.individuals],
            effects.random["markers"].values,
            columns["inclusion_probability"].to_numpy(),
            float(drawn.realised.mean()) * regression.unit**2,
            window,
            design.study.workspace.within(0.95, 1).progress,
        )
        variances = {term.name: own for term, own in zip(regression.terms, self._in_units(drawn).T, strict=True)}
        draws = Draws(effects, variances)
        tables = {"windows": windows, "outliers": outlier_table(self._outliers())}
        return replace(self.means(), draws=draws, marker_columns=columns, tables=tables)

    def _outliers(self) -> list[Outlier]:
        """A record of variance R has the leverage h = Var(e | y) / R, and the others miss it by E(e | y) / (1 - h).

        The draws tell a leverage near 1 too poorly, so 1 - h is taken as at least half of its mean.
        """
        regression, training = self.regression, self.regression.training
        if regression.is_ordinal:
            return []
        mean, square = np.mean([chain.errors for chain in self.chains], axis=0)
        of_groups = np.array([self._mean(trace) for trace in self._scalars.variances.T[regression.first_residual :]])
        R = of_groups[regression.group] / regression.weights
        unexplained = 1 - (square - mean**2) / R
        unexplained = np.maximum(unexplained, max(unexplained.mean() / 2, LEAST_UNEXPLAINED))
        t, misses = np.array([mean / np.sqrt(R * unexplained), regression.unit * mean / unexplained])
        places = np.argsort(regression.order)
        return outliers_among(Assembly([training]), t[places], misses[places], len(t) - training.basis.rank - 1)

    @cached_property
    def _marker_places(self) -> Ints:
        return np.argsort(self.regression.markers.order)

    def _effects(self, sampled: Floats, first: bool = False) -> Effects:
        """From the sampler's (markers + columns, D). With `first`, the fixed effects are a vector."""
        regression, columns, markers = self.regression, self.regression.columns, self.regression.markers
        b = sampled[self._marker_places]
        b *= (markers.steps * regression.unit)[self._marker_places, None].astype(b.dtype)
        others = sampled[len(markers) :] * sampled.dtype.type(regression.unit)
        random = {"markers": Loads("genetic", np.arange(len(b)), b)}
        for term, levels, place in zip(columns.terms, columns.levels, columns.of_terms, strict=True):
            random[term.name] = Loads(term.role, np.sort(levels), others[place][np.argsort(levels)])
        fixed = self._fixed(others[columns.intercept :], b)
        return Effects(fixed[:, 0] if first else fixed, random)

    def _fixed(self, sampled: Floats, b: Floats) -> Floats:
        """The effects of X's own columns that give the same fitted values, where dosages have the study's centres."""
        regression = self.regression
        training, columns = regression.training, regression.columns
        fixed = training.basis.fixed
        Xt = fixed.X[regression.order].T
        is_linked = regression.owner < len(regression.individuals)
        shift = regression.markers.offsets[self._marker_places].astype(b.dtype) @ b
        products = Xt @ csr_array(columns.Z[:, columns.intercept :]) @ sampled - np.outer(Xt @ is_linked, shift)
        beta = fixed.T.T @ products
        if not regression.is_ordinal:
            beta += fixed.coefficients(training.y)[:, None]
        return training.basis.effects(beta)

    @cached_property
    def _scalars(self) -> Scalars:
        return Scalars.of(np.concatenate([chain.scalars for chain in self.chains]), self.regression)

    @cached_property
    def _weights(self) -> Floats:
        """Of the rows of `_scalars`."""
        return np.concatenate([np.full(len(each.scalars), 1 / len(each.scalars)) for each in self.chains])

    def _mean(self, trace: Floats) -> float:
        return float(np.average(trace, weights=self._weights) if np.ptp(trace) else trace[0])

    def _sd(self, trace: Floats) -> float:
        """Not known of what is held."""
        is_held = np.ptp(trace) <= 1e-12 * trace[0]
        return np.nan if is_held else self._mean((trace - self._mean(trace)) ** 2) ** 0.5

    def _in_units(self, scalars: Scalars) -> Floats:
        """(draws, terms). An estimated σg² is that which the effects show, which leans far less on its prior."""
        regression = self.regression
        variances = scalars.variances.copy()
        if regression.estimates:
            variances[:, 0] = scalars.realised / regression.spread
        return variances * regression.unit**2

    def _variances(self) -> Variances:
        regression = self.regression
        traces = self._in_units(self._scalars)
        components = tuple(self._component(k, trace) for k, trace in enumerate(traces.T))
        roles = np.array([term.role for term in regression.terms])
        # As in the mixed model, the variance of a record is that of one of weight 1, without its field's trend.
        shares = np.concatenate([[regression.spread], roles[1 : regression.first_residual] != "spatial"])
        shares = np.append(shares, np.bincount(regression.group) / len(regression.group))
        genetic = regression.spread * traces[:, 0]
        heritability = genetic / (traces @ shares)
        of_effects = {each.name: each.estimate for each in components[1 : regression.first_residual]}
        return Variances(
            components,
            log_likelihood=np.nan,
            converged=self._converged,
            heritability=self._mean(heritability),
            heritability_se=self._sd(heritability),
            genetic_sd=self._mean(genetic) ** 0.5,
            total_sd=(self._mean(genetic) + of_effects.get("individual", 0)) ** 0.5,
            records=len(regression.y) * (regression.given is None),
            of_effects={"markers": components[0].estimate, **of_effects},
        )

    def _component(self, k: int, trace: Floats) -> Component:
        term = self.regression.terms[k]
        component = Component(term.name, term.role, self._mean(trace), self._sd(trace))
        if np.isnan(component.se):
            return component
        sides = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
        lower, upper = np.quantile(trace, sides, weights=self._weights, method="inverted_cdf")
        return replace(component, bounds=(float(lower), float(upper)))

    def _link(self) -> Link | None:
        """A category without training records has no width. The link allows for the error of a genetic value."""
        training = self.regression.training
        if training.categories is None:
            return None
        bounds = np.array([-np.inf, *map(self._mean, self._scalars.thresholds.T), np.inf])
        seen_so_far = np.cumsum(np.isin(training.categories, training.y))
        whole = self.regression.mean_residual + self._mean(self._scalars.realised)
        error = np.concatenate(self._standardised).var(axis=0).mean() * whole
        return Link(training.categories, bounds[seen_so_far[:-1]], float(np.sqrt(1 + error)))

    @cached_property
    def _standardised(self) -> list[Floats]:
        """The watched genetic values, in standard deviations of their liability.

        Where one gene all but decides a score, their scale is wide open. That changes neither a rank nor a category.
        """
        regression = self.regression
        wholes = (regression.mean_residual + Scalars.of(chain.scalars, regression).realised for chain in self.chains)
        return [chain.values / np.sqrt(whole[:, None]) for chain, whole in zip(self.chains, wholes, strict=True)]

    @cached_property
    def _r_hat(self) -> float:
        return float(r_hat([chain.values for chain in self.chains]).max())

    @cached_property
    def _samples(self) -> float:
        return float(pooled([chain.samples for chain in self.chains]).min())

    @property
    def _converged(self) -> bool:
        if self._r_hat <= WORST_R_HAT and self._samples >= FEWEST_SAMPLES:
            return True
        return self.regression.is_ordinal and disagreement(self._standardised) <= MOST_DISAGREEMENT

    def _notices(self) -> list[Notice]:
        if self._converged:
            return []
        message = (
            f"The genetic values of {quoted([self.regression.training.trait])} had not settled after "
            f"{max(chain.iterations for chain in self.chains):,} iterations, so nobody is ranked: R-hat is "
            f"{self._r_hat:.2f} (the limit is {WORST_R_HAT:g}) and there are {self._samples:.0f} effective samples "
            f"(at least {FEWEST_SAMPLES} are needed). Give more `iterations`, or use `gblup`."
        )
        return [Notice("not_converged", message)]
