"""Who a model can give a genetic value, and which records belong to them. Everything is joined by id."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.ids import MOST_MISSPELT, near_matches, no_shared_ids, quoted_pairs
from kinfold.core.data.markers import Markers
from kinfold.core.data.records import positions
from kinfold.core.data.study import Study
from kinfold.core.design.terms import Terms
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.genomic import genomic_relationship
from kinfold.core.kernels.identity import Identity
from kinfold.core.kernels.pedigree import PedigreeRelationship, with_founders
from kinfold.core.kernels.uploaded import UploadedRelationship

UNLINKED_FATES = {
    "exclude": "Their records were left out. If they are checks, `unlinked: fixed` in the model keeps them.",
    "fixed": "Their records stay in the model, with a fixed effect for each individual.",
}


@dataclass(frozen=True)
class Population:
    """`individual` is each record's position in `ids`, or -1 if it is unlinked, and `absent_from` then says why.

    `genotype_rows` is each individual's position in the genotypes, or -1.
    """

    ids: list[str]
    individual: Ints
    genotype_rows: Ints
    relationship: Relationship | None
    absent_from: dict[str, Bools]
    notices: tuple[Notice, ...]


def population_of(study: Study, terms: Terms) -> Population:
    recorded = study.records.ids
    sources = _sources(study, terms)
    places = {name: positions(recorded, ids) for name, ids in sources.items()}
    notices = [
        notice for name, ids in sources.items() for notice in _check_overlap(study, terms, name, ids, places[name])
    ]
    # Whoever the pedigree lacks is a founder, not a stranger.
    absent_from = {name: place < 0 for name, place in places.items() if name != "pedigree"}
    linked = ~np.any([np.zeros(len(recorded), bool), *absent_from.values()], axis=0)
    if not linked.any():
        raise no_shared_ids("genotypes of those with records", sources["genotypes"], "kinship", sources["kinship"])
    relationship = _relationship(study, terms, linked, places)
    ids = relationship.ids if relationship else sources.get("genotypes") or sorted(set(recorded))
    if study.kinship and study.kinship.repair and terms.relationship == "kinship":
        notices.append(study.kinship.repair)
    if ids is not sources.get("genotypes"):
        individual = positions(recorded, ids)
        rows = positions(ids, sources.get("genotypes", []))
    else:
        individual = places["genotypes"]
        rows = np.arange(len(ids))
    return Population(ids, np.where(linked, individual, -1), rows, relationship, absent_from, tuple(notices))


def unshared(genotyped: list[str], related: list[str], relationship: str | None) -> pl.DataFrame:
    """Those who can get no genetic value from a model that reads both their markers and their `relationship`."""
    unrelated = sorted(set(genotyped) - set(related))
    ungenotyped = sorted(set(related) - set(genotyped))
    reasons = {
        f"is genotyped but not in the {relationship}, so it has no genetic value": unrelated,
        f"is in the {relationship} but not genotyped, so it has no genetic value": ungenotyped,
    }
    return gather(excluded("individual", ids, reason) for reason, ids in reasons.items())


def check_spellings(recorded: list[str], name: str, ids: list[str]) -> None:
    """A few ids that nearly match are typing errors. Many are two ways to write them, which unlinks records."""
    everyone = set(recorded)
    most = max(MOST_MISSPELT * len(everyone), 10)
    if not most <= len(everyone - set(ids)) < len(everyone):
        return
    near = near_matches(recorded, ids)
    if (misspelt := len({ours for ours, _ in near})) >= most:
        raise InputError(
            "near_matches",
            f"{misspelt:,} of the {len(everyone):,} individuals with records are in the {name} only under another "
            f"spelling: {quoted_pairs(sorted(near))}. Write them alike, or upload again with the `synonyms` option. "
            "If they are different individuals, set `near_matches` to `keep`.",
        )


def markers_of(study: Study) -> Markers:
    if study.markers is None:
        raise _needs("genotypes")
    return study.markers


def _needs(kind: str) -> InputError:
    return InputError("missing_data", f"This model needs `data.{kind}`.")


def _sources(study: Study, terms: Terms) -> dict[str, list[str]]:
    sources = {"genotypes": markers_of(study).genotypes.ids} if terms.uses_genotypes else {}
    for name, data in (("pedigree", study.pedigree), ("kinship", study.kinship)):
        if terms.relationship == name:
            if data is None:
                raise _needs(name)
            sources[name] = data.ids
    return sources


def _check_overlap(study: Study, terms: Terms, name: str, ids: list[str], place: Ints) -> list[Notice]:
    recorded = study.records.ids
    if (place < 0).all():
        markers = markers_of(study).genotypes.markers["marker"].to_list() if name == "genotypes" else []
        raise no_shared_ids("phenotypes", recorded, name, ids, markers=markers)
    if (place >= 0).all():
        return []
    absent = sorted({recorded[i] for i in np.flatnonzero(place < 0)})
    found = f"{len(absent):,} of {len(set(recorded)):,} individuals with records are not in the {name}"
    if name == "pedigree":
        notices = [Notice("founders_added", f"{found}, and are taken as unrelated founders: {quoted(absent)}.")]
    else:
        notices = [Notice("partial_overlap", f"{found}: {quoted(absent)}. {UNLINKED_FATES[terms.unlinked]}")]
    if near := near_matches(recorded, ids):
        found = f"{len(near):,} ids nearly match one in the {name}: {quoted_pairs(sorted(near))}"
        advice = "They were not merged. If they are the same, upload again with the `synonyms` option."
        notices.append(Notice("near_matches", f"{found}. {advice}"))
    return notices


def _relationship(study: Study, terms: Terms, linked: Bools, places: dict[str, Ints]) -> Relationship | None:
    if terms.relationship == "genomic":
        members = np.unique(places["genotypes"][linked])
        return genomic_relationship(markers_of(study), terms.marker_scaling, members, study.workspace)
    if terms.relationship == "identity":
        return Identity.of(markers_of(study).genotypes.ids if terms.uses_genotypes else sorted(set(study.records.ids)))
    if terms.relationship == "kinship" and study.kinship:
        members = np.unique(places["kinship"][linked])
        return UploadedRelationship(study.kinship.ids, members, study.workspace, study.kinship.matrix)
    if terms.relationship == "pedigree" and study.pedigree:
        pedigree = with_founders(study.pedigree, study.records.ids)
        members = np.unique(positions(study.records.ids, pedigree.ids)[linked])
        return PedigreeRelationship(pedigree.ids, members, study.workspace, pedigree.parents)
    return None
