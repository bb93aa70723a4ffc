"""What a scan costs: its null models, by the solver that will run, and the tests of its markers."""

from kinfold.core.base.linear import square_bytes
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.settling import TRAITS_WORTH_A_SPECTRUM, fullest_training, solver_for
from kinfold.core.kernels.base import DECOMPOSITION
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.solvers.woodbury import Woodbury
from kinfold.core.scan.absorbed import absorbing_cost, reported_count
from kinfold.core.scan.content import content_of
from kinfold.core.scan.genome import GenomeScan
from kinfold.core.scan.nulls import GROUP_BYTES, shares_a_spectrum
from kinfold.core.scan.per_marker import LOG_RATIOS

ROUNDS = 3
"""What `multi_locus` usually takes. Each fits the null models and tests every marker."""


def scan_cost(scan: GenomeScan) -> Cost:
    """`once` is for the null models, and `each` for what shards can share: the tests, and each chromosome's models."""
    nulls, kernel = scan.nulls, scan.design.relationship
    training = fullest_training(scan.design, nulls.variances)
    m = len(content_of(training).individuals)
    rank = reported_count(training)
    markers = len(scan.markers)
    traits = len(scan.design.study.traits)
    grid = len(nulls.heritabilities) or 1
    solutions = nulls.variances.solutions * traits * grid
    chosen = solver_for(Assembly([training]), solutions)
    solver = chosen.cost
    thin = 32 * m * rank * traits * (len(LOG_RATIOS) if nulls.per_marker else grid)
    # For each dosage: a row of a triangular product, or of a full one for a rotation, and the fixed effects.
    whitening = min(m, 2 * markers) * (2 if nulls.per_marker or traits * grid > 1 else 1) if kernel else 0
    is_held = isinstance(chosen, Woodbury) and chosen.model.terms[0].facets == 1
    if kernel and kernel.in_marker_space and is_held and not (nulls.per_marker or scan.leave_one_chromosome_out):
        whitening = 0  # The tests are back-solved.
    tests = float(m * markers * (whitening + 50 + 2 * rank * traits))
    if kernel is None:
        return Cost(solver.memory + thin, solver.operations(solutions), tests)
    square = square_bytes(m)
    held = 8 * m * kernel.feature_count if kernel.feature_count and not nulls.per_marker else square
    memory = solver.memory
    once = solver.operations(solutions)
    if shares_a_spectrum(training):
        if nulls.per_marker or traits * grid >= TRAITS_WORTH_A_SPECTRUM:
            memory = max(memory, 5 * square)
            once = DECOMPOSITION * m**3
    else:
        # Without the eigenvectors of K to share, `per_marker` makes a decomposition of its own in double precision.
        held = max(held * grid, min(held * grid * traits, GROUP_BYTES)) + 80 * m * m * nulls.per_marker
    if scan.design.terms.uses_pedigree:
        sums = absorbing_cost(training, chosen)
        memory += sums.memory
        once += sums.once * traits * grid
    if square < 8 * m * m and not kernel.in_marker_space:
        memory += 5 * square // 2  # A trait may have to be settled again in double precision.
    rounds = ROUNDS * (once + tests) if nulls.multi_locus else 0
    held *= 2 if nulls.multi_locus else 1
    if scan.leave_one_chromosome_out:
        held += 2 * max(square * (not kernel.in_marker_space), min(held, square))
        tests += once * scan.markers.table["chromosome"].n_unique()
    return Cost(memory + held + thin, once + rounds, tests)
