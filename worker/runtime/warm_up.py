"""Loads or compiles the loops that most jobs use, so that the first job does not wait for them."""

from dataclasses import replace

import numpy as np

from kinfold.core.data import loops
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.data.records import all_records
from kinfold.core.data.study import study_of
from kinfold.core.design.design import design_of
from kinfold.core.design.terms import Terms
from kinfold.core.design.training import training_of
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.kernels import counting
from kinfold.core.mixed.solvers.henderson import Henderson
from kinfold.core.quality import identity
from kinfold.worker.datasets import run as dataset


def warm_up() -> None:
    loops.warm_up()
    counting.warm_up()
    identity.warm_up()
    dataset.warm_up()
    _solve_a_pedigree()


def _solve_a_pedigree() -> None:
    """A loop is compiled for the kinds of array that it is given, so these come the way that a job's do."""
    ids = ["sire", "dam", "calf"]
    pedigree = Pedigree(ids, np.array([[UNKNOWN, UNKNOWN], [UNKNOWN, UNKNOWN], [0, 1]]))
    study = study_of(all_records(Phenotypes.of(ids, y=[1, 2, 4])), ["y"])
    design = design_of(replace(study, pedigree=pedigree), Terms(relationship="pedigree"))
    solution = Henderson(Assembly([training_of(design, "y", study.y[:, 0])]).model).solve((np.eye(1), np.eye(1)))
    solution.traces("reml")
    solution.effects(0)
    solution.equations.factorisation.block(np.arange(1))
