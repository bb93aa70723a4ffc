"""Germplasm and pedigree nodes, as a table of individuals and their parents."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.readers.brapi.germplasm import DB_ID, NAME, Germplasm
from kinfold.core.readers.brapi.replies import Object, Replies, children, text
from kinfold.core.readers.options import Options

Descent = tuple[str, str, str]
"""An individual and its two parents. An unknown one is empty."""
Parent = tuple[str, str]
"""A parentType and an id."""

_UNKNOWN = ("", "na", "n/a", "unknown", "null", "none", "?", "-", "0")
_MAX_STRING = 500


def pedigree_table(replies: Replies, options: Options) -> tuple[pl.DataFrame, list[Notice]]:
    """Listed parents count most, then the progeny that others list, and last the pedigree string."""
    if not (nodes := replies.by_kind()["germplasm"]):
        raise replies.lacking("Pedigrees", "/pedigree or /germplasm")
    relatives = [each for node in nodes for key in ("parents", "progeny") for each in children(node, key)]
    germplasm = Germplasm.of([*relatives, *nodes], options.id_column)
    listed = _listed_parents(nodes, germplasm)
    descents = [_descent(name, parents, options) for name, parents in listed]
    has_parents = {germplasm.id_of(node) for node in nodes if children(node, "parents")}
    spelled = [node for node in nodes if germplasm.id_of(node) not in has_parents]
    from_strings, unclear = _from_strings(spelled, germplasm, options)
    rows = [row for row in dict.fromkeys([*descents, *from_strings]) if row[0]]
    table = pl.DataFrame(rows, dict.fromkeys([germplasm.field, "parent1", "parent2"], pl.String), orient="row")
    return table, _notices(listed, unclear, options)


def _listed_parents(nodes: Sequence[Object], germplasm: Germplasm) -> list[tuple[str, list[Parent]]]:
    def parent(link: Object, holder: Object) -> Parent:
        return text(link, "parentType").upper(), germplasm.id_of(holder)

    own = [(germplasm.id_of(node), [parent(each, each) for each in children(node, "parents")]) for node in nodes]
    has_own = {name for name, parents in own if parents}
    claimed = defaultdict(list)
    for node in nodes:
        for offspring in children(node, "progeny"):
            if (name := germplasm.id_of(offspring)) not in has_own:
                claimed[name].append(parent(offspring, node))
    return [*own, *claimed.items()]


def _descent(name: str, parents: Sequence[Parent], options: Options) -> Descent:
    """A clone is entered as a selfing: it then has its original's relationships with everyone else."""
    known = [(role, parent) for role, parent in dict.fromkeys(parents) if parent and role != "POPULATION"]
    if len(known) == 1 and known[0][0] in ("SELF", "CLONAL"):
        original = known[0][1]
        is_merged = options.synonyms.get(name, name) == options.synonyms.get(original, original)
        return (name, "", "") if is_merged else (name, original, original)
    females, males = ([parent for role, parent in known if role == sex] for sex in ("FEMALE", "MALE"))
    others = [parent for role, parent in known if role not in ("FEMALE", "MALE")]
    if len(known) > 2:
        return name, _only(females), _only(males)
    first, second, *_ = *females, *others, *males, "", ""
    return name, first, second


def _only(candidates: Sequence[str]) -> str:
    """Of several pollen donors, none is known to be the father."""
    return candidates[0] if len(candidates) == 1 else ""


def _from_strings(nodes: Sequence[Object], germplasm: Germplasm, options: Options) -> tuple[list[Descent], list[str]]:
    """The descents, and the strings that could not be read. A string has names, even where the ids are DbIds."""
    ids = {name: db_id if germplasm.field == DB_ID else name for db_id, name in germplasm.names.items()}
    descents, unclear = [], []
    for node in nodes:
        name = germplasm.id_of(node)
        string = text(node, "pedigreeString", "pedigree")
        only_its_name = string == text(node, NAME) and "/" not in string
        if string.casefold() in _UNKNOWN or string in options.missing or only_its_name:
            continue
        try:
            (_, female, male), *crosses = _crosses(string, ids)
        except _Unclear:
            if options.unclear_pedigrees == "error":
                raise InputError(
                    "ambiguous_pedigree",
                    f"The parents of {quoted([name])} cannot be told from its pedigree {quoted([string])}. Add the "
                    "replies of /pedigree, or set `unclear_pedigrees` to unknown to leave such parents unknown.",
                ) from None
            unclear.append(string)
            continue
        descents += [(a, ids.get(b, b), ids.get(c, c)) for a, b, c in [(name, female, male), *crosses]]
    return descents, unclear


class _Unclear(Exception):
    pass


def _crosses(string: str, names: Container[str]) -> Iterator[Descent]:
    """Purdy's notation. A cross within it that is no germplasm, as A/B in A/B//C, is an individual of that name."""
    if len(string) > _MAX_STRING:
        raise _Unclear
    crosses = [string]
    for cross in crosses:
        female, male = ("" if side.casefold() in _UNKNOWN else side for side in _sides(cross, names))
        yield cross, female, male
        crosses += [side for side in (female, male) if "/" in side and side not in names and side not in crosses]


def _sides(cross: str, names: Container[str]) -> tuple[str, str]:
    """The last cross has the highest mark: /, then //, /3/, /4/. Names can hold slashes too, and go first."""
    halves = [(cross[:i].strip(), cross[i + 1 :].strip()) for i, mark in enumerate(cross) if mark == "/"]
    named = [pair for pair in halves if all(side in names or side.casefold() in _UNKNOWN for side in pair)]
    if len(named) == 1:
        return named[0]
    marks = list(re.finditer(r"/([3-9])/|//|/", cross))
    orders = [int(mark[1] or len(mark[0])) for mark in marks]
    if not marks or orders.count(max(orders)) > 1:
        raise _Unclear
    last = marks[orders.index(max(orders))]
    female = cross[: last.start()].strip()
    male = cross[last.end() :].strip()
    # A*3/B is A crossed with B, and twice more with the offspring.
    if doses := re.fullmatch(r"(.+)\*([2-9])", female):
        return doses[1], f"{doses[1]}*{int(doses[2]) - 1}".removesuffix("*1") + last[0] + male
    if doses := re.fullmatch(r"([2-9])\*(.+)", male):
        return female + last[0] + f"{int(doses[1]) - 1}*{doses[2]}".removeprefix("1*"), doses[2]
    return female, male


def _notices(listed: Sequence[tuple[str, list[Parent]]], unclear: Sequence[str], options: Options) -> list[Notice]:
    notices = []
    clones = [name for name, parents in listed if "CLONAL" in dict(parents) and name not in options.synonyms]
    if clones:
        message = (
            f"{len(clones)} individuals are clones of another, such as {quoted(clones)}. Each was entered as a selfed "
            "offspring of its original. To make them one individual, give `synonyms` to every dataset."
        )
        notices.append(Notice("clones_in_pedigree", message))
    if pooled := [name for name, parents in listed if len(set(parents)) > 2 or "POPULATION" in dict(parents)]:
        message = f"{len(pooled)} individuals have a population or several candidates as a parent: {quoted(pooled)}."
        notices.append(Notice("parents_unknown", f"{message} That parent is taken as unknown."))
    if unclear:
        message = f"{len(unclear)} pedigree strings could not be read, and gave no parents: {quoted(unclear)}."
        notices.append(Notice("unclear_pedigrees", message))
    return notices
