"""Henderson's mixed-model equations, for kernels whose inverses are sparse, as a pedigree's is.

Each term's effects are written u = (√Σ ⊗ I) v, with Var(v) = I ⊗ K, so that the equations exist for a singular Σ too:

    W = [X, Z (√Σ ⊗ I)],   C = W'R⁻¹W + diag(0, I ⊗ K⁻¹),   P = R⁻¹ - R⁻¹W C⁻¹ W'R⁻¹
    log|V| + log|X'V⁻¹X| = log|R| + log|I ⊗ K| + log|C|
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.factorisation import Factorisation, Factoriser, error_variances
from kinfold.core.base.linear import block_diagonal
from kinfold.core.base.workspace import content_key
from kinfold.core.kernels.pedigree import Traced
from kinfold.core.mixed.blocks import BlockMatrix
from kinfold.core.mixed.covariances import symmetric_root
from kinfold.core.mixed.fixed import Fixed
from kinfold.core.mixed.solution import Cost, Likelihood, Solution, Solver
from kinfold.core.mixed.terms import Covariances, Incidence, MixedModel, Term

LEAST_VARIANCE = 1e-9
"""As a share of the residual. A trace is found as a multiple of its variance, which therefore cannot be quite 0."""
MOST_ENTRIES_KEPT = 10**7
"""Of L. The order of larger equations, which may never be solved, is not worth its memory."""


def has_equations(model: MixedModel) -> bool:
    return not model.is_residual.all() and all(term.kernel.has_sparse_inverse for term in model.terms)


def henderson_solvers(model: MixedModel) -> Iterator["Henderson"]:
    if has_equations(model):
        yield Henderson(model)


@dataclass(frozen=True)
class Unknowns:
    """The equations of one draw of the term at `index`: from `start`, each level of its kernel for each facet."""

    index: int
    term: Term
    incidence: Incidence
    start: int

    @property
    def levels(self) -> int:
        return len(self.term.kernel.ids)

    @property
    def count(self) -> int:
        return self.levels * self.term.facets

    def first(self, facet: int) -> int:
        return self.start + facet * self.levels

    def columns(self, facet: int, levels: Ints) -> Ints:
        return self.first(facet) + levels

    @property
    def prior_pattern(self) -> csr_array:
        """That of K⁻¹ between every two facets, less any dense block."""
        links = abs(self.term.kernel.sparse_in_inverse)
        facets = self.term.facets
        return links if facets == 1 else csr_array(sparse.kron(np.ones((facets, facets)), links, format="csr"))

    def of(self, x: Floats) -> Floats:
        """A view (levels, facets, c) of its own among all the unknowns x (equations, c)."""
        return x[self.start : self.start + self.count].reshape(self.term.facets, self.levels, x.shape[1]).swapaxes(0, 1)

    def W(self, root: Floats) -> csr_array:
        """Z (root ⊗ I), over all the levels."""
        entries, facets = self.incidence.entries, self.term.facets
        values = entries.value[:, None] * root[entries.facet]
        columns = np.arange(facets) * self.levels + self.incidence.levels[entries.place, None]
        Z = self.incidence.Z
        index = sparse.get_index_dtype(maxval=max(values.size, self.count))
        W = (values.ravel(), columns.ravel().astype(index), Z.indptr.astype(index) * facets)
        return csr_array(W, shape=(Z.shape[0], self.count))


@dataclass(frozen=True)
class EquationSolver(Solver):
    """What the direct and the iterative solver share. The unknowns are the fixed effects, and then `unknowns`."""

    @cached_property
    def unknowns(self) -> list[Unknowns]:
        unknowns = []
        start = self.model.fixed.rank
        for index, term in enumerate(self.model.terms):
            for incidence in term.incidences if term.role != "residual" else ():
                unknowns.append(Unknowns(index, term, incidence, start))
                start += unknowns[-1].count
        return unknowns

    def W(self, roots: Sequence[Floats]) -> csr_array:
        parts = [csr_array(self.model.fixed.X), *(each.W(roots[each.index]) for each in self.unknowns)]
        return csr_array(sparse.hstack(parts, format="csr"))

    @property
    def count(self) -> int:
        """Of all the equations."""
        return self.model.fixed.rank + sum(each.count for each in self.unknowns)

    @property
    def W_entries(self) -> int:
        return int(self.model.fixed.X.size + sum(each.incidence.Z.nnz * each.term.facets for each in self.unknowns))

    def effects(self, index: int, root: Floats, x: Floats) -> Floats:
        """Those of the term at `index` (levels, facets, draws), from all the unknowns x and its √Σ."""
        return np.stack([each.of(x[:, None])[:, :, 0] @ root for each in self.unknowns if each.index == index], axis=2)


@dataclass(frozen=True)
class Henderson(EquationSolver):
    @cached_property
    def cost(self) -> Cost:
        """The equations are ordered to find their fill."""
        counts = self.factoriser.column_counts.astype(float)
        return self._cost(float(counts.sum()), float(counts @ counts), self.count - len(counts))

    @cached_property
    def least_cost(self) -> Cost:
        return self._cost(0, 0, len(self._dense))

    def _cost(self, entries: float, squares: float, tail: int) -> Cost:
        """With traces, for the `entries` of the sparse columns of L, their counts' `squares`, and `tail` dense columns.

        The factors were measured on simulated herds and trials.
        """
        in_row = sum(np.diff(each.incidence.Z.indptr) * each.term.facets for each in self.unknowns)
        in_row = in_row + self.model.fixed.X.size / len(self.model.y)
        products = float(np.sum(self.residual.partition.sizes * in_row**2))
        genotyped = [(each.term.facets, len(each.term.kernel.dense_in_inverse)) for each in self.unknowns]
        block = sum((facets * n) ** 2 for facets, n in genotyped)
        n = max(n for _, n in genotyped)
        sparse_entries = entries + self.count + self.W_entries
        assembly = 1e8 + 2e7 * len(self.unknowns) + 7e3 * sparse_entries + 150 * products + 2e3 * block
        return Cost(
            memory=100 * sparse_entries + 16 * tail**2 + 25 * block + 45 * n**2,
            once=5e3 * sparse_entries + 60 * products + 2 * n**3,
            each=assembly + 70 * squares + 1.2 * tail**3,
        )

    @cached_property
    def prior(self) -> csr_array:
        """diag(0, I ⊗ K⁻¹)."""
        inverses = [each.term.kernel.inverse.matrix for each in self.unknowns for _ in range(each.term.facets)]
        return self._among_all(inverses)

    @cached_property
    def factoriser(self) -> Factoriser:
        """A job's cost, its traits with the same records and each reweighting of them have one pattern."""
        W = abs(self.W([np.ones((term.facets,) * 2) for term in self.model.terms]))
        layout = np.array([(each.start, each.term.facets, each.term.kernel.is_identity) for each in self.unknowns])
        key = content_key(W.indptr, W.indices, self.count, layout, self.residual.partition.block)
        kernel = self.model.terms[0].kernel
        ordered = kernel.ordered if isinstance(kernel, Traced) else {}
        if (factoriser := ordered.get(key)) is None:
            ordered.clear()
            factoriser = self._factoriser_for(W)
            if factoriser.column_counts.sum() <= MOST_ENTRIES_KEPT:
                ordered[key] = factoriser
        return factoriser

    def _factoriser_for(self, W: csr_array) -> Factoriser:
        """Its pattern has every entry that C may have, and those between facets that the traces need."""
        partition = self.residual.partition
        R = BlockMatrix(partition, np.ones(partition.sizes.sum())).sparse
        prior = self._among_all([each.prior_pattern for each in self.unknowns])
        return Factoriser(csr_array(W.T.tocsr() @ (R @ W) + prior), self._dense)

    @cached_property
    def _dense(self) -> Ints:
        """The equations of the genotyped, in a single step."""
        own = [
            each.columns(a, each.term.kernel.dense_in_inverse)
            for each in self.unknowns
            for a in range(each.term.facets)
        ]
        return np.concatenate(own)

    def _among_all(self, blocks: list[csr_array]) -> csr_array:
        """diag(0, blocks)."""
        return block_diagonal([csr_array((self.model.fixed.rank,) * 2), *blocks])

    @cached_property
    def without_fixed_effects(self) -> "Henderson":
        """Its P is V⁻¹, which ML needs."""
        return Henderson(replace(self.model, fixed=Fixed(csr_array((len(self.model.y), 0)), np.zeros((0, 0)))))

    def solve(self, covariances: Covariances) -> "HendersonSolution":
        R = self.residual.matrix(covariances)
        R_inverse, log_determinant = R.inverted()
        unit = float(R.diagonal().mean())
        least = [LEAST_VARIANCE * unit / term.contribution for term in self.model.terms]
        roots = [symmetric_root(sigma, floor) for sigma, floor in zip(covariances, least, strict=True)]
        W = self.W(roots)
        scaled = csr_array(R_inverse.sparse @ W)
        information = csr_array(W.T.tocsr() @ scaled)
        factorisation = self.factoriser.factorise(information + self.prior)
        y, fixed = self.model.deviations, self.model.fixed
        effects = factorisation.solve(scaled.T @ y[:, None])[:, 0]
        Py = R_inverse.sparse @ y - scaled @ effects
        log_determinant += factorisation.log_determinant - fixed.log_determinant
        log_determinant += sum(each.term.facets * each.term.kernel.inverse.log_determinant for each in self.unknowns)
        beta = self.model.offset + fixed.in_basis(effects[: fixed.rank])
        equations = Equations(roots, R_inverse, scaled, information, factorisation, float(log_determinant))
        return HendersonSolution(self, covariances, beta, Py, float(y @ Py), equations)


@dataclass(frozen=True)
class Equations:
    """`scaled` is R⁻¹W, and `information` is W'R⁻¹W. `roots` has √Σ for each term."""

    roots: list[Floats]
    R_inverse: BlockMatrix
    scaled: csr_array
    information: csr_array
    factorisation: Factorisation
    log_determinant: float


@dataclass(frozen=True)
class HendersonSolution(Solution):
    solver: Henderson
    equations: Equations

    @property
    def resolution(self) -> float:
        """C is ill conditioned where the residual is small beside the other terms."""
        largest = self.equations.information.diagonal()[self.model.fixed.rank :].max(initial=1)
        return float(min(np.finfo(float).eps * max(largest, 100), 1e-6))

    @cached_property
    def root(self) -> Floats:
        fixed = self.model.fixed
        variance = self.equations.factorisation.block(np.arange(fixed.rank))
        return fixed.in_basis(np.linalg.cholesky(variance))

    @cached_property
    def P_within(self) -> BlockMatrix:
        R_inverse, scaled = self.equations.R_inverse, self.equations.scaled
        absorbed = self.equations.factorisation.between(scaled, scaled, *R_inverse.partition.pairs)
        return BlockMatrix(R_inverse.partition, R_inverse.values - absorbed)

    @cached_property
    def error_variances(self) -> Callable[[csr_array], Floats]:
        """From W to diag(W C⁻¹ W'). It holds nothing else of the solution."""
        return partial(error_variances, self.equations.information + self.solver.prior, self.equations.factorisation)

    def exact_root(self, index: int) -> Floats:
        """√Σ of the term at `index`, in which a variance of zero is zero."""
        return symmetric_root(self.covariances[index])

    def working_P(self, B: Floats) -> Floats:
        scaled = self.equations.scaled
        return np.asarray(self.equations.R_inverse @ B - scaled @ self.equations.factorisation.solve(scaled.T @ B))

    @cached_property
    def _without_fixed_effects(self) -> "HendersonSolution":
        return self.solver.without_fixed_effects.solve(self.covariances)

    def log_determinant(self, likelihood: Likelihood) -> float:
        return (self if likelihood == "reml" else self._without_fixed_effects).equations.log_determinant

    def traces(self, likelihood: Likelihood) -> list[Floats]:
        """√Σ traces √Σ = levels · I - [tr(K⁻¹ C⁻¹[a, b])]."""
        if likelihood == "ml":
            return self._without_fixed_effects.traces("reml")
        traces = self.solver.residual.traces(self.P_within)
        for each in self.solver.unknowns:
            inverse = each.term.kernel.inverse.matrix
            explained = each.levels * np.eye(each.term.facets)
            for a, b in combinations_with_replacement(range(each.term.facets), 2):
                total = self.equations.factorisation.trace(inverse, each.first(a), each.first(b))
                explained[a, b] = explained[b, a] = explained[a, b] - total
            whitening = np.linalg.inv(self.equations.roots[each.index])
            traces[each.index] += whitening @ explained @ whitening
        return traces
