"""Links to parents that the pedigree's own sexes or dates of birth rule out.

They are reported and kept. The fault may lie in the sex or the date, and some plants and fish do change sex.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.readers import names, sexes
from kinfold.core.readers.births import birth_ranges

SCHEMA = pl.Schema({"id": pl.String, "parent": pl.String, "column": pl.String, "problem": pl.String})

_BIRTH = (
    *("birthdate", "dateofbirth", "dob", "bdate", "birthdt", "birthday", "datebirth", "dateborn", "hatchdate"),
    *("geburtsdatum", "geboortedatum", "datenaissance", "datedenaissance", "fechanacimiento", "fechadenacimiento"),
    *("datanascimento", "datadenascimento", "birth", "born", "birthyear", "yearofbirth", "yob", "byear", "byr"),
    *("birthyr", "yearbirth", "yearborn", "bornyear", "hatchyear", "geburtsjahr", "geboortejaar"),
)


def impossible_links(pedigree: Pedigree, roles: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """`roles` has the `id`, the `parent` and its `role`, father or mother, where the files tell them apart."""
    sex = sex_column(pedigree.columns)
    birth = _birth_column(pedigree.columns, has_sexes=sex is not None)
    if sex is None and birth is None:
        return SCHEMA.to_frame(), []
    links = _links(pedigree)
    found, notices = [SCHEMA.to_frame()], []
    if sex is not None:
        found.append(_against_sex(links, roles, sex))
        notices += _notice("sex_conflicts", found[-1], "the sexes")
    if birth is not None:
        ranges = birth_ranges(birth)
        found.append(_against_birth(links, ranges, birth))
        notices += [*_notice("birth_order", found[-1], "the order of birth"), *_unreadable(birth, ranges)]
    return pl.concat(found), notices


def sex_column(columns: pl.DataFrame) -> pl.Series | None:
    if name := names.find_name(columns.columns, names.SEX):
        return columns[name]
    in_words = (each for each in _unnamed(columns) if each.str.to_lowercase().is_in(list(sexes.WORDS)).all())
    return next(in_words, None)


def _birth_column(columns: pl.DataFrame, has_sexes: bool) -> pl.Series | None:
    """Among plants, a bare `year` may be that of a release, which can come after those of a line's offspring."""
    if name := names.find_name(columns.columns, (*_BIRTH, "year") if has_sexes else _BIRTH):
        return columns[name]
    for column in _unnamed(columns):
        ranges = birth_ranges(column, calendar_only=True)
        if ranges["earliest"].count() and not ranges["unreadable"].any():
            return column
    return None


def _unnamed(columns: pl.DataFrame) -> Iterator[pl.Series]:
    return (column for column in columns if column.name.removeprefix("column_").isdigit() and column.count())


def _links(pedigree: Pedigree) -> pl.DataFrame:
    """A row for each known parent, with the positions of the `child`, of `this` parent, and of its `mate` if known."""
    ids = pl.Series(pedigree.ids)
    child, side = np.nonzero(pedigree.parents != UNKNOWN)
    this = pedigree.parents[child, side]
    mate = pl.Series(pedigree.parents[child, 1 - side]).replace(UNKNOWN, None)
    return pl.DataFrame({"id": ids[child], "parent": ids[this], "child": child, "this": this, "mate": mate})


def _against_sex(links: pl.DataFrame, roles: pl.DataFrame, cells: pl.Series) -> pl.DataFrame:
    links = links.join(roles.unique(), on=["id", "parent"], how="left", maintain_order="left")
    everyone = pl.int_range(len(cells), eager=True)
    fathers, mothers = (everyone.is_in(links.filter(role=role)["this"].implode()) for role in ("father", "mother"))
    sex = sexes.sexes_of(cells, fathers, mothers)
    # Only where nobody is recorded as both can one who has no sex recorded not be both.
    separate = {"male", "female"} == set(sex.drop_nulls().unique())
    links = links.with_columns(
        written=cells.gather(links["this"]),
        sex=sex.gather(links["this"]),
        mates=sex.gather(links["mate"]),
        both=(fathers & mothers & sex.is_null() & separate).gather(links["this"]),
    )
    role, own = pl.col("role"), pl.col("sex")
    problem = (
        pl.when(((role == "father") & (own == "female")) | ((role == "mother") & (own == "male")))
        .then(pl.format("the {} has the sex {}", "role", "written"))
        .when(role.is_null() & (own == pl.col("mates")) & (own != "both"))
        .then(pl.format("both parents have the sex {}", "written"))
        .when("both")
        .then(pl.lit("the parent is both a father and a mother"))
    )
    return _table(links, cells.name, problem)


def _against_birth(links: pl.DataFrame, ranges: pl.DataFrame, cells: pl.Series) -> pl.DataFrame:
    earliest = ranges["earliest"].gather(links["this"])
    latest = ranges["latest"].gather(links["child"])
    # The first of January often stands for a whole year.
    late = links.filter((earliest > latest) | ((earliest == latest) & (latest % 10_000 != 101)))
    dates = cells.gather(late["this"]), cells.gather(late["child"])
    return _table(late, cells.name, pl.format("the parent was born {}, and its offspring {}", *dates))


def _table(links: pl.DataFrame, column: str, problem: pl.Expr) -> pl.DataFrame:
    table = links.select("id", "parent", column=pl.lit(column), problem=problem)
    return table.drop_nulls("problem").unique(maintain_order=True)


def _notice(code: str, links: pl.DataFrame, what: str) -> list[Notice]:
    if links.is_empty():
        return []
    first = links.unique("parent", keep="first", maintain_order=True).head(3).iter_rows()
    examples = "; ".join(
        f"{quoted([parent])} of {quoted([name])} ({problem[:200]})" for name, parent, _, problem in first
    )
    message = (
        f"{len(links):,} links to {links['parent'].n_unique():,} parents contradict {what} in "
        f"{quoted([links['column'][0]])}: {examples}. The links were kept, and a wrong parent biases its relatives' "
        "values. The table `impossible_links` lists them all."
    )
    return [Notice(code, message)]


def _unreadable(cells: pl.Series, ranges: pl.DataFrame) -> list[Notice]:
    if (unread := cells.filter(ranges["unreadable"])).is_empty():
        return []
    message = (
        f"{len(unread):,} values of {quoted([cells.name])}, such as {quoted(unread.unique(maintain_order=True), 3)}, "
        "are no dates or years, so their order of birth was not checked. Write dates as 2024-05-31."
    )
    return [Notice("unreadable_births", message)]
