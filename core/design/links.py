"""Whether the ids that the records name are those of the genotypes, pedigree and kinship that a model reads."""

from collections.abc import Sequence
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

UNLINKED_FATES = {
    "exclude": "Their records were left out. If they are checks, `unlinked: fixed` in the model keeps them.",
    "fixed": "Their records stay in the model, with a fixed effect for each individual.",
}


@dataclass(frozen=True)
class Links:
    """`sources` has the ids of each dataset. A name is `linked` unless it is `absent_from` one that it needs."""

    sources: dict[str, list[str]]
    absent_from: dict[str, Bools]
    linked: Bools
    notices: tuple[Notice, ...]


def links_of(study: Study, terms: Terms, named: pl.Series, who: str) -> Links:
    """`who` says in a message what the `named` are."""
    sources = _sources(study, terms)
    notices = []
    absent_from = {}
    for name, ids in sources.items():
        if name == "genotypes" and terms.relationship == "single_step":
            notices += _check_genotyped(terms, ids, sources["pedigree"], named)
            continue
        place = positions(named, ids)
        if (place < 0).all():
            markers = markers_of(study).genotypes.markers["marker"].to_list() if name == "genotypes" else []
            origin = "columns of `parents`" if terms.parents else "phenotypes"
            raise no_shared_ids(origin, named, name, ids, markers=markers)
        notices += _overlap_notices(terms, named, who, name, ids, place)
        # Whoever the pedigree lacks is a founder, not a stranger.
        if name != "pedigree":
            absent_from[name] = place < 0
    linked = ~np.any([np.zeros(len(named), bool), *absent_from.values()], axis=0)
    if not linked.any():
        raise no_shared_ids("genotypes of those with records", sources["genotypes"], "kinship", sources["kinship"])
    if study.kinship and study.kinship.repair and terms.relationship == "kinship":
        notices.append(study.kinship.repair)
    return Links(sources, absent_from, linked, tuple(notices))


def dams_of(study: Study, terms: Terms, ids: list[str]) -> tuple[Ints, list[Notice]]:
    """Each record's dam among the `ids`. One that they lack, such as `0`, is unknown."""
    if terms.maternal is None:
        return np.full(len(study.records), -1), []
    dams = study.records.text(terms.maternal)
    place = positions(dams.fill_null(""), ids)
    source = terms.related_by or "genotypes"
    if (place < 0).all():
        raise no_shared_ids(f"column {quoted([terms.maternal])}", dams.drop_nulls(), source, ids)
    if (place >= 0).all():
        return place, []
    absent = dams.filter(place < 0).drop_nulls().unique().sort()
    near = near_matches(dams.drop_nulls(), ids)
    if len(near) >= max(MOST_MISSPELT * dams.n_unique(), 5):
        message = f"{len(near):,} dams are in the {source} only under another spelling: {quoted_pairs(sorted(near))}."
        raise InputError("near_matches", f"{message} Write them alike.")
    named = f" Not in the {source}: {quoted(absent)}." if len(absent) else ""
    message = f"{np.sum(place < 0):,} records have no known dam, and are fitted without an effect of hers.{named}"
    return place, [Notice("unknown_dams", message)]


def check_spellings(recorded: list[str], name: str, ids: list[str], who: str = "individuals with records") -> None:
    """A few ids that nearly match are typing errors. Many are two ways to write them, which unlinks records."""
    if np.sum(positions(recorded, ids) < 0) < 10:
        return
    everyone = set(recorded)
    most = max(MOST_MISSPELT * len(everyone), 10)
    if not most <= len(everyone - set(ids)) < len(everyone):
        return
    near = near_matches(recorded, ids)
    if (misspelt := len({ours for ours, _ in near})) >= most:
        raise InputError(
            "near_matches",
            f"{misspelt:,} of the {len(everyone):,} {who} are in the {name} only under another "
            f"spelling: {quoted_pairs(sorted(near))}. Write them alike, or upload again with the `synonyms` option. "
            "If they are different individuals, set `near_matches` to `keep`.",
        )


def founders_added(absent: Sequence[str] | pl.Series, named: int, who: str) -> Notice:
    found = f"{len(absent):,} of {named:,} {who} are not in the pedigree"
    return Notice("founders_added", f"{found}, and are taken as unrelated founders: {quoted(absent)}.")


def unshared(genotyped: list[str], related: list[str], relationship: str | None) -> pl.DataFrame:
    """Those who can get no genetic value from a model that reads both their markers and their `relationship`."""
    unrelated = sorted(set(genotyped) - set(related))
    ungenotyped = sorted(set(related) - set(genotyped))
    reasons = {
        f"is genotyped but not in the {relationship}, so it has no genetic value": unrelated,
        f"is in the {relationship} but not genotyped, so it has no genetic value": ungenotyped,
    }
    return gather(excluded("individual", ids, reason) for reason, ids in reasons.items())


def markers_of(study: Study) -> Markers:
    if study.markers is None:
        raise _needs("genotypes")
    return study.markers


def _needs(kind: str) -> InputError:
    return InputError("missing_data", f"This model needs `data.{kind}`.")


def _sources(study: Study, terms: Terms) -> dict[str, list[str]]:
    sources = {"genotypes": markers_of(study).genotypes.ids} if terms.uses_genotypes else {}
    if name := terms.related_by:
        data = study.pedigree if name == "pedigree" else study.kinship
        if data is None:
            raise _needs(name)
        sources[name] = data.ids
    return sources


def _check_genotyped(terms: Terms, genotyped: list[str], pedigree: list[str], recorded: pl.Series) -> list[Notice]:
    """In a single step few have genotypes, but those few should be in the pedigree, or they tell of nobody else."""
    place = positions(genotyped, pedigree)
    if (place < 0).all() and (positions(genotyped, recorded.unique()) < 0).all():
        raise no_shared_ids("genotypes", genotyped, "pedigree", pedigree)
    return _overlap_notices(terms, pl.Series(genotyped), "genotyped individuals", "pedigree", pedigree, place)


def _overlap_notices(terms: Terms, named: pl.Series, who: str, name: str, ids: list[str], place: Ints) -> list[Notice]:
    if (place >= 0).all():
        return []
    absent = named.filter(place < 0).unique().sort()
    if name == "pedigree":
        notices = [founders_added(absent, named.n_unique(), who)]
    else:
        found = f"{len(absent):,} of {named.n_unique():,} {who} are not in the {name}"
        notices = [Notice("partial_overlap", f"{found}: {quoted(absent)}. {UNLINKED_FATES[terms.unlinked]}")]
    if near := near_matches(named, ids):
        found = f"{len(near):,} ids nearly match one in the {name}: {quoted_pairs(sorted(near))}"
        advice = "They were not merged. If they are the same, upload again with the `synonyms` option."
        notices.append(Notice("near_matches", f"{found}. {advice}"))
    return notices
