"""With a model of hybrids a cross is the product itself: it has its total value, and a parent twice its GCA."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.crosses.parents import Choice, Parents, check_known
from kinfold.core.crosses.values import Aim, Values, weights_of
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.data.records import Records, all_records, matching_rows, positions
from kinfold.core.design.hybrids import PAIR
from kinfold.core.prediction.hybrids import MOST_PAIRS, Pairs, ability_table
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.ranking import Ranking
from kinfold.core.readers.pedigree_columns import role_of


def hybrid_values(hybrids: Pairs, aims: Sequence[Aim], choice: Choice) -> Values:
    sources = (hybrids.model, hybrids.genotypes, hybrids.relationship)
    check_known([*choice.named, *choice.paired], [name for source in sources if source for name in source.ids])
    if named := _named_pairs(hybrids, choice):
        hybrids = replace(hybrids, planned=_as_records(hybrids, named))
    scored = hybrids.described()
    listed = pl.DataFrame(list(dict.fromkeys(choice.pairs)), PAIR, orient="row") if choice.pairs else scored
    if choice.named:
        listed = listed.filter(pl.all_horizontal(pl.all().is_in(choice.named)))
    reciprocal = scored.select(parent1="parent2", parent2="parent1")
    rows = np.maximum(matching_rows(listed, scored), matching_rows(listed, reciprocal))
    parents = _parents(hybrids, listed.filter(rows >= 0), choice)
    weights = weights_of(aims, hybrids.predictors)
    totals = [each.values(own, total=True) for each, own in zip(hybrids.predictors, hybrids.scores(), strict=True)]
    abilities = [_abilities(hybrids, each, parents.ids) for each in hybrids.predictors]
    idle = excluded("individual", sorted(set(choice.named) - set(parents.ids)), "is in no pair that can be scored")
    return Values(
        parents,
        genetic=2 * np.column_stack(abilities) @ weights,
        kinship=np.full(len(parents.ids), np.nan),
        excluded=gather([hybrids.unscored(), idle]),
        of_hybrids=np.column_stack(totals)[rows[rows >= 0]] @ weights,
    )


def _named_pairs(hybrids: Pairs, choice: Choice) -> Sequence[tuple[str, str]]:
    """None where the planned records, or else the fit's pools, say which pairs there are."""
    in_one_pool = choice.candidates if len(hybrids.pools) == 1 else ()
    if choice.pairs or hybrids.planned:
        return choice.pairs
    if (count := len(choice.males) * len(choice.females) + len(in_one_pool) ** 2 // 2) > MOST_PAIRS:
        raise InputError(
            "too_many_pairs", f"The lines make {count:,} hybrids; the limit is {MOST_PAIRS:,}. Name fewer."
        )
    return [(a, b) for a, b in (*product(choice.males, choice.females), *combinations(in_one_pool, 2)) if a != b]


def _as_records(hybrids: Pairs, pairs: Sequence[tuple[str, str]]) -> Records:
    """A tested hybrid keeps its name, and with it what its own records add to its total value."""
    lines = hybrids.model.ids
    fitted = hybrids.fitted
    names = {frozenset(pair): " x ".join(pair) for pair in pairs}
    for name, (a, b) in reversed(list(zip(fitted.ids, fitted.parents.tolist(), strict=True))):
        names[frozenset((lines[a], lines[b]))] = name
    columns = dict(zip(fitted.columns, zip(*pairs, strict=True), strict=True))
    return all_records(Phenotypes.of([names[frozenset(pair)] for pair in pairs], **columns))


def _parents(hybrids: Pairs, listed: pl.DataFrame, choice: Choice) -> Parents:
    """Two pools are as two sexes. The first is the males', unless its column is named for mothers."""
    ids = pl.concat(listed.get_columns()).unique(maintain_order=True).to_list()
    sides: list[Sequence[str] | pl.Series] = [choice.males, choice.females] if choice.males else [ids, ids]
    if len(hybrids.pools) == 2 and not choice.males:
        first, second = hybrids.fitted.columns
        order = PAIR[::-1] if role_of(first) == "mother" or role_of(second) == "father" else PAIR
        sides = [hybrids.described()[side].unique() for side in order]
    is_male, is_female = (positions(ids, own) >= 0 for own in sides)
    return Parents(ids, is_male, is_female, np.column_stack([positions(side, ids) for side in listed]))


def _abilities(hybrids: Pairs, predictor: Predictor, lines: list[str]) -> pl.Series:
    table = ability_table(predictor, hybrids.hybrids, Ranking())
    return table["gca"].gather(positions(lines, table["id"]))
