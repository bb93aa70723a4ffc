"""Who a model can give a genetic value, and which records belong to them. Everything is joined by id."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Ints, distinct
from kinfold.core.base.errors import InputError, Notice
from kinfold.core.data.pedigree import Pedigree, with_founders
from kinfold.core.data.records import positions
from kinfold.core.data.study import Study
from kinfold.core.design.hybrids import crosses_in, pools_in
from kinfold.core.design.links import Links, dams_of, links_of, markers_of
from kinfold.core.design.terms import Terms
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.derived import DERIVED
from kinfold.core.kernels.dominance import Dominance
from kinfold.core.kernels.genomic import GenomicRelationship, genomic_relationship
from kinfold.core.kernels.hybrids import Hybrids, Pool, pool_relationship
from kinfold.core.kernels.identity import Identity
from kinfold.core.kernels.marker_effects import MarkerEffects
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.kernels.uploaded import UploadedRelationship


@dataclass(frozen=True)
class Population:
    """`individual` is each record's position in `ids`, or -1 if it is unlinked, and `absent_from` then says why.

    `dam` is likewise the position of its dam, if she is known. `genotype_rows` is each individual's position in the
    genotypes, or -1. `further` has the kernels beside the additive `relationship`, by the names of their terms.
    """

    ids: list[str]
    individual: Ints
    dam: Ints
    genotype_rows: Ints
    relationship: Relationship | None
    absent_from: dict[str, Bools]
    notices: tuple[Notice, ...]
    further: Mapping[str, Relationship] = field(default_factory=dict)
    hybrids: Hybrids | None = None
    pedigree: Pedigree | None = None

    @property
    def kernels(self) -> dict[str, Relationship]:
        kernels = {"genetic": self.relationship, **self.further} if self.relationship else {}
        if isinstance(self.relationship, GenomicRelationship):
            kernels["markers"] = MarkerEffects.of(self.relationship)
        return kernels


def population_of(study: Study, terms: Terms) -> Population:
    return _of_hybrids(study, terms) if terms.parents else _of_individuals(study, terms)


def _of_individuals(study: Study, terms: Terms) -> Population:
    recorded = study.records.id_text
    links = links_of(study, terms, recorded, "individuals with records")
    named = recorded
    if terms.relationship == "single_step":
        named = pl.concat([named, pl.Series(links.sources["genotypes"])])
    pedigree = with_founders(study.pedigree, named) if study.pedigree and terms.uses_pedigree else None
    ids = _everyone(links, pedigree, named)
    individual = np.where(links.linked, positions(recorded, ids), -1)
    dam, of_dams = dams_of(study, terms, ids)
    rows = _genotype_rows(ids, links.sources.get("genotypes", []))
    members = distinct(np.append(individual, dam))
    relationship = _relationship(study, terms, ids, pedigree, members, rows)
    return Population(
        ids=ids,
        individual=individual,
        dam=dam,
        genotype_rows=rows,
        relationship=relationship,
        absent_from=links.absent_from,
        notices=(*links.notices, *of_dams),
        further={name: _nonadditive(name, relationship) for name in terms.nonadditive} if relationship else {},
        pedigree=pedigree,
    )


def _genotype_rows(ids: list[str], genotyped: list[str]) -> Ints:
    if ids is genotyped:
        return np.arange(len(ids))
    return positions(ids, genotyped) if genotyped else np.full(len(ids), -1)


def _of_hybrids(study: Study, terms: Terms) -> Population:
    crosses = crosses_in(study.records, terms.parents)
    named = pl.concat([crosses["parent1"], crosses["parent2"]])
    links = links_of(study, terms, named, "parents")
    pedigree = with_founders(study.pedigree, named) if study.pedigree and terms.uses_pedigree else None
    lines = _everyone(links, pedigree, named)
    parents = np.where(links.linked, positions(named, lines), -1).reshape(2, -1).T
    whole = parents.min(axis=1) >= 0
    if not whole.any():
        raise InputError("no_records", f"No record has both its parents in the {' and '.join(links.sources)}.")
    ids = crosses["id"].filter(whole).to_list()

    def kernel_of(pool: Ints) -> Relationship:
        if terms.relationship == "genomic":
            return pool_relationship(markers_of(study), pool, terms.marker_scaling, study.workspace)
        kernel = _relationship(study, terms, lines, pedigree, pool, np.zeros(0, np.int64))
        assert kernel
        return kernel

    individual = positions(study.records.id_text, ids)
    pools = []
    for name, sides in pools_in(study.records.subset(individual >= 0), terms.parents).items():
        own = np.unique(parents[whole][:, list(sides)])
        pools.append(Pool(name, sides, kernel_of(own), own))
    hybrids = Hybrids(ids, parents[whole], pools)
    kernels = hybrids.kernels(np.arange(len(ids)))
    lacks_a_parent = positions(study.records.id_text, crosses["id"].filter(~whole)) >= 0
    return Population(
        ids=ids,
        individual=individual,
        dam=np.full(len(study.records), -1),
        genotype_rows=np.full(len(ids), -1),
        relationship=kernels["genetic"],
        absent_from=dict.fromkeys(links.absent_from, lacks_a_parent),
        notices=links.notices,
        further={name: kernel for name, kernel in kernels.items() if name != "genetic"},
        hybrids=hybrids,
    )


def _everyone(links: Links, pedigree: Pedigree | None, named: pl.Series) -> list[str]:
    """Those who can have a genetic value."""
    if pedigree:
        return pedigree.ids
    return links.sources.get("kinship") or links.sources.get("genotypes") or named.unique().sort().to_list()


def _relationship(
    study: Study, terms: Terms, ids: list[str], pedigree: Pedigree | None, members: Ints, genotype_rows: Ints
) -> Relationship | None:
    if terms.relationship == "genomic":
        return genomic_relationship(markers_of(study), terms.marker_scaling, members, study.workspace)
    if terms.relationship == "identity":
        return Identity.of(ids)
    if terms.relationship == "kinship" and study.kinship:
        return UploadedRelationship(ids, members, study.workspace, study.kinship.matrix)
    if pedigree is None:
        return None
    A = PedigreeRelationship(ids, members, study.workspace, pedigree.parents)
    if terms.relationship == "single_step":
        return SingleStep.of(A, markers_of(study), terms.marker_scaling, genotype_rows, terms.pedigree_weight)
    return A


def _nonadditive(name: str, additive: Relationship) -> Relationship:
    if name in DERIVED:
        return DERIVED[name].of(additive)
    assert isinstance(additive, GenomicRelationship)
    return Dominance.beside(additive)
