"""Numbers as they are written in different countries, rewritten with a decimal point and no grouping."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.readers.tables import Table

_GROUPING = " \u00a0\u202f'’"
_OTHER = {".": ",", ",": "."}
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""1,234 and 1.234 are each a small number in one country and a large one in another."""


def with_points(cells: pl.Series) -> pl.Series:
    """For values that never reach the thousands, in which a comma can only be the decimal mark."""
    return cells.str.replace_many([",", "−"], [".", "-"])


def is_code(cells: pl.Series, values: pl.Series, codes: Sequence[str]) -> pl.Series:
    """Whether a cell is one of `codes`, as it is written or by its value: -999 also covers -999.0."""
    numbers = pl.Series(codes, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    return (cells.is_in(codes) | values.is_in(numbers.to_list())).fill_null(False)


def with_decimal_points(table: Table, columns: list[str], decimal: str | None) -> Table:
    """Rewrites those of `columns` that mostly hold numbers. A cell that is no number stays as it is."""
    cells = (table.cells[name].str.replace("^−", "-") for name in columns)
    typed = [_typed(table, column) for column in cells if _mostly_numbers(column)]
    marks = {decimal} if decimal else {mark for column in typed for mark in _certain_marks(column)}
    rewritten = [_rewritten(column, decimal or _mark(table, column, marks)) for column in typed]
    whole = [column.fill_null(table.cells[column.name]) for column in rewritten]
    return replace(table, cells=table.cells.with_columns(whole))


def _typed(table: Table, column: pl.Series) -> pl.Series:
    """Without the cells that a workbook or JSON held as numbers: they are never parsed again."""
    if column.name not in table.numeric:
        return column
    return column.set(table.rows.is_in(list(table.numeric[column.name])), None)


def _pattern(mark: str) -> str:
    grouping = _GROUPING + _OTHER[mark]
    return rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def _mostly_numbers(column: pl.Series) -> bool:
    numbers = column.str.contains(f"{_pattern('.')}|{_pattern(',')}").sum()
    return 2 * numbers >= max(column.count(), 1)


def _certain_marks(column: pl.Series) -> set[str]:
    """The decimal marks that some cell calls for, because it is no number under the other."""
    point = column.str.contains(_pattern("."))
    comma = column.str.contains(_pattern(","))
    return {mark for mark, only in {".": point & ~comma, ",": comma & ~point}.items() if only.any()}


def _mark(table: Table, column: pl.Series, in_file: set[str]) -> str | None:
    """A column's own cells decide, then the rest of the file. None where each cell can speak for itself."""
    doubtful = column.str.contains(_EITHER).fill_null(False)
    if not doubtful.any():
        return None
    own = _certain_marks(column)
    written = set(column.filter(doubtful).str.extract(r"([.,])"))
    likely = written == (own or in_file) if in_file else written <= _customary(column, table.sheet.separator)
    if likely and len(written) == 1:
        return str(written.pop())
    if len(own) == 1 and _is_grouped_throughout(column, mark := own.pop()):
        return mark
    advice = 'Give the `decimal` option: "," or ".".'
    problem = f"where the mark may be a decimal mark or may separate thousands. {advice}"
    raise table.error_at("ambiguous_number", doubtful, column.name, problem)


def _customary(column: pl.Series, separator: str) -> set[str]:
    """The decimal marks that go with a separator. Beside 987, though, 1.234 is as likely to be in the thousands."""
    if separator != "," and column.str.contains(r"^[-+]?[1-9]\d\d$").any():
        return set()
    return {".", ","} if separator == ";" else {"."}


def _is_grouped_throughout(column: pl.Series, mark: str) -> bool:
    """Whether some cell, like 1,234.5 or 1,234,567, shows that this column separates its thousands."""
    return bool(column.str.contains(rf"\d[{_OTHER[mark]}]\d{{3}}[.,]\d").any())


def _rewritten(column: pl.Series, mark: str | None) -> pl.Series:
    if mark != "," and not column.str.contains(rf"[,{_GROUPING}]|\..*\.").any():
        return column
    rewritten = column
    for tried in mark or ",.":
        plain = column.str.replace_all(f"[{_GROUPING}{_OTHER[tried]}]", "").str.replace(",", ".")
        rewritten = plain.zip_with(column.str.contains(_pattern(tried)).fill_null(False), rewritten)
    return rewritten
