"""What the name of a column says about its content."""

import re

OCCASIONS = {
    *("trial", "study", "experiment", "exp", "expt", "nursery", "env", "environ", "environment"),
    *("year", "yr", "season", "month", "week", "day", "date", "time", "timestamp", "parity", "lact", "lactation"),
}
UNITS = {
    *("plot", "subplot", "rep", "repl", "replicate", "replication", "block", "blk", "iblock", "subblock"),
    *("row", "col", "column", "range", "bed", "pass"),
}
_DESIGN = {
    *OCCASIONS,
    *UNITS,
    *("site", "loc", "location", "field", "county", "region", "country", "station", "farm", "herd", "flock", "pen"),
    *("cage", "tank", "batch", "group", "set", "cg", "hys", "sex", "treatment", "trt", "generation"),
    *("rank", "ranking", "order", "siteyear", "locyear", "locality"),
    *("bloc", "bloco", "bloque", "parcelle", "parcela", "parzelle", "standort", "localidad", "ambiente", "ensayo"),
}
_OF_INDIVIDUALS = frozenset(
    (
        *("gen", "geno", "genotype", "entry", "line", "variety", "accession", "animal", "tag", "check"),
        *("sire", "dam", "father", "mother", "parent", "family", "fam", "mgs", "grandsire", "recipient", "cow"),
        *("cross", "pedigree", "tester", "breed", "pop", "subpop", "cohort", "litter", "nest"),
        *("lot", "seedlot", "barcode", "pot", "tray"),
    )
)
_OF_A_LABEL = frozenset(("id", "no", "nr", "num", "number", "code", "name"))
_ENDS_A_LABEL = ("id", "group", "class")
_OF_A_COUNT = frozenset(("count", "counts", "number", "num", "no", "nr", "n", "score", "scores", "rating"))


def words(name: str) -> list[str]:
    """`plotNumber`, `Plot.number` and `plot_number2` all have the words plot and number."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def mentions_design(name: str) -> bool:
    """Like `Reps`, `sowing_date` or `yield rank`: whatever the column holds, it is not the ids."""
    unnamed = re.fullmatch(r"column_\d+", name)
    return not unnamed and any(_stems(word.removesuffix("s")) & _DESIGN or word in _DESIGN for word in words(name))


def is_label(name: str) -> bool:
    """Like `block`, `Plot No`, `REPNO` or `age_class`, but not `plot_weight`: its numbers only stand for things."""
    parts = words(name)
    labels = (_stems(word) & (_DESIGN | _OF_INDIVIDUALS) for word in set(parts) - _OF_A_LABEL)
    return bool(parts) and (parts[-1] in _ENDS_A_LABEL or all(labels))


def is_count(name: str) -> bool:
    return not _OF_A_COUNT.isdisjoint(words(name))


def _stems(word: str) -> set[str]:
    """`plotno` is also `plot`."""
    return {word, *(word.removesuffix(ending) for ending in _OF_A_LABEL)}
