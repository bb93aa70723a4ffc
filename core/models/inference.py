"""The errors of a Gaussian mixed model's solution. They include the uncertainty of the fixed effects.

For any effect u with Cov(y, u) = c, the prediction error variance is PEV = Var(u) - c'Pc.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.arrays import Floats, Ints
from kinfold.core.linear import QuadraticForm, row_squares, slices
from kinfold.core.mixed.gls import Solution
from kinfold.core.mixed.woodbury import COLUMNS_AT_ONCE, WoodburyInverse
from kinfold.core.models.model import Errors
from kinfold.core.models.training import Training


@dataclass(frozen=True)
class GaussianInference:
    training: Training
    solution: Solution

    def leverage(self) -> Floats:
        return self.solution.leverage()

    def unexplained(self) -> Floats:
        """σg² Kii - σg⁴ k'V⁻¹k for the training individuals, where there is a short way to it, and otherwise NaN.

        With one record each and V = σg² K + R, it is Rii - Rii² (V⁻¹)ii.
        """
        structure = self.training.structure
        if structure.components != ["genetic", "residual"] or not structure.one_record_each:
            return np.full(len(structure.individuals), np.nan)
        R = self.solution.theta[-1] / structure.weights
        return np.asarray(R - R**2 * self.solution.inverse_diagonal if self.solution.theta[0] else 0 * R)

    def errors(self) -> Errors:
        solution, structure, inverse = self.solution, self.training.structure, self.solution.inverse
        root = self.training.basis.transform @ solution.root
        if structure.relationship is None:
            nothing = QuadraticForm(np.zeros(0), np.zeros((0, 0)), np.zeros(0))
            return Errors(root, np.zeros((0, root.shape[1])), nothing, {})
        variances = dict(zip(structure.components, map(float, solution.theta), strict=True))
        genetic = variances["genetic"]
        classes = {name: self._class_pev(Z, variances[name]) for name, Z in structure.classes.items()}
        if isinstance(inverse, WoodburyInverse) and (p := inverse.covariance.marker_count):
            cross = genetic * (inverse.covariance.features[:, :p].T @ solution.A)
            return Errors(root, cross, inverse.on_markers(), classes, in_marker_space=True)
        cross = genetic * (structure.Z.T @ solution.on_records(solution.A))
        return Errors(root, cross, inverse.on_individuals().times(genetic**2), classes)

    def environment_pev(self, rows: Ints) -> Floats:
        """Here c = σg² a + σge² ae, where a = ZK[:, i] and ae is its part in environment e."""
        solution, structure, inverse = self.solution, self.training.structure, self.solution.inverse
        assert structure.relationship and structure.environment is not None and isinstance(inverse, WoodburyInverse)
        (genetic, gxe), design = solution.theta[:2], self.training.design
        # The rotation keeps each environment to its own rows.
        a = inverse.covariance.rotation.forward(structure.Z @ structure.relationship.block(structure.individuals, rows))
        aVa = a * inverse.solve(a)
        common = (genetic + gxe) * structure.relationship.diagonal(rows) - genetic**2 * aVa.sum(axis=0)
        pev = common[:, None] - 2 * genetic * gxe * (structure.environment.T @ aVa).T
        root = (self.training.basis.transform @ solution.root)[design.background.shape[1] :]
        fixed = (design.scores[rows] - design.genotype_terms.centres) @ root - genetic * a.T @ solution.A
        for e, records in enumerate(structure.environment.T.tolil().rows):
            own = a[records]
            pev[:, e] += row_squares(fixed - gxe * own.T @ solution.A[records])
            pev[:, e] -= gxe**2 * inverse.quadratic(own, records)
        return np.asarray(np.maximum(pev, 0))

    def _class_pev(self, Z: csr_array, variance: float) -> Floats:
        pev, seen = np.full(Z.shape[1], variance), np.flatnonzero(Z.sum(axis=0))
        for part in slices(len(seen), COLUMNS_AT_ONCE):
            c = self.solution.equations.covariance.rotation.forward(variance * Z[:, seen[part]].toarray())
            pev[seen[part]] -= np.einsum("ij,ij->j", c, self.solution.P(c))
        return np.maximum(pev, 0)
