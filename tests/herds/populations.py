"""Seeded herds with overlapping generations, as kernels and as mixed models."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kinfold.core.base.workspace import Workspace
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import filter_markers
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.mixed.covariances import unstructured
from kinfold.core.mixed.fixed import Fixed
from kinfold.core.mixed.terms import Incidence, MixedModel, Term, incidence_matrix
from tests.mixed.models import identity


def pedigree_of(parents, workspace=None):
    return PedigreeRelationship(identity(len(parents)).ids, np.arange(len(parents)), workspace or Workspace(), parents)


def dropped(parents, markers, rng):
    """Dosages (individuals, markers), passed down the pedigree."""
    frequencies = rng.uniform(0.1, 0.9, markers)
    dosages = np.zeros((len(parents), markers))
    for i, both in enumerate(parents):
        dosages[i] = sum(rng.random(markers) < (dosages[parent] / 2 if parent >= 0 else frequencies) for parent in both)
    return dosages


def single_step(pedigree, genotyped, dosages, weight=0.05, scaling="centered"):
    """`dosages` has a row for each of the `genotyped`, in any order."""
    rows = np.full(len(pedigree.ids), -1)
    rows[genotyped] = np.arange(len(genotyped))
    markers = filter_markers(Genotypes.of(identity(len(dosages)).ids, dosages), 0, 1)[0]
    return SingleStep.of(pedigree, markers, scaling, rows, weight)


@dataclass(frozen=True)
class Herd:
    """For each animal: its `parents`, and its `year`, `litter` and contemporary `group`, which are -1 for a founder."""

    parents: np.ndarray
    year: np.ndarray
    litter: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, rng, years=7, dams=60, sires=8, litter=4, farms=6):
        """Dams stay on their farm, which mostly uses one sire. A third of the parents are replaced each year."""
        mothers, fathers, farm = np.arange(dams), dams + np.arange(sires), np.arange(dams) % farms
        rows = [np.full((dams + sires, 5), -1)]
        for year in range(years):
            mates = np.where(rng.random(dams) < 0.4, fathers[farm], rng.choice(fathers, dams))
            mates[rng.random(dams) < 0.05] = -1
            litters = [mates, mothers, np.full(dams, year), year * dams + np.arange(dams), year * farms + farm]
            young = sum(map(len, rows)) + np.arange(dams * litter).reshape(dams, litter)
            rows.append(np.repeat(np.column_stack(litters), litter, axis=0))
            mothers = np.where(rng.random(dams) < 1 / 3, young[:, 0], mothers)
            fathers = np.where(rng.random(sires) < 1 / 3, rng.choice(young[:, -1], sires, replace=False), fathers)
        table = np.vstack(rows)
        return cls(table[:, :2], *table[:, 2:].T)

    def model(self, kernel, rng, traits=1, classes=("litter",), repeats=1, maternal=False, weighted=False):
        """The last year has no records, and every trait after the first lacks half of its own."""
        animals = np.flatnonzero((self.year >= 0) & (self.year < self.year.max()))
        animals = np.repeat(animals, rng.integers(1, repeats + 1, len(animals)))
        trait, record = np.nonzero(rng.random((traits, len(animals))) < np.append(1, np.full(traits - 1, 0.5))[:, None])
        animal, facets = animals[record], np.arange(traits)
        levels = {"litter": self.litter[animal], "individual": animal, "dam": self.parents[animal, 1]}

        def term(name, role, kernel, level, value=None):
            return Term(name, role, kernel, unstructured(traits), (Incidence.of(level, trait, traits, value),), facets)

        genetic = term("genetic", "genetic", kernel, animal)
        if maternal:
            both = Incidence.of(np.append(animal, levels["dam"]), np.append(trait, traits + trait), 2 * traits)
            incidence = Incidence(both.Z[: len(animal)] + both.Z[len(animal) :], both.levels, 2 * traits)
            genetic = Term("genetic", "genetic", kernel, unstructured(2 * traits), (incidence,), np.tile(facets, 2))
        others = [term(name, "class", identity(len(self.parents)), levels[name]) for name in classes]
        scale = rng.uniform(0.3, 3, len(animals))[record] if weighted else None
        residual = term("residual", "residual", identity(len(animals)), record, scale)
        group = np.unique(self.group[animal] * traits + trait, return_inverse=True)[1]
        X = sparse.hstack([incidence_matrix(group, group.max() + 1), np.eye(traits)[trait] * (animal % 2)[:, None]])
        y = 10 + rng.normal(size=len(trait))
        return MixedModel(y, Fixed.of(sparse.csr_array(X)), (genetic, *others, residual), trait)
