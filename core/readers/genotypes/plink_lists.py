"""The lists of individuals and of markers that come with PLINK's calls: .fam and .psam, .bim and .pvar."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import Notice, quoted
from kinfold.core.readers.files import MAX_TABLE, Source
from kinfold.core.readers.genotypes.calls import excluding_several_alts
from kinfold.core.readers.genotypes.maps import PLINK_COLUMNS, describe_plink
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import SPACES, Sheet, is_value
from kinfold.core.readers.tables import Table

FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
NO_FAMILY = "0"

_PVAR_NAMES = {
    "CHROM": "chromosome",
    "ID": "marker",
    "CM": "cM",
    "POS": "position",
    "ALT": "effect_allele",
    "REF": "other_allele",
}
_ZSTD = b"\x28\xb5\x2f\xfd"


def marker_likeness(source: Source) -> tuple[bool, ...]:
    """Sorts the individuals before the markers. Where no name or header tells, a .fam has a sex and then numbers."""
    if source.start(4) == _ZSTD:
        raise source.error("unsupported_format", "is packed with Zstandard. Unpack it with `plink2 --zst-decompress`.")
    last = [cell for line in source.head for cell in line.split()[4:6]]
    return (
        source.has_suffix(".bim", ".pvar"),
        not source.has_suffix(".fam", ".psam"),
        not source.head[0].startswith(("#FID", "#IID")),
        not all(map(is_value, last)),
    )


def read_individuals(source: Source, options: Options) -> tuple[list[str], list[Notice]]:
    cells = _read_list(source, FAM_COLUMNS, headers=("#FID", "#IID")).cells
    if "IID" not in cells:
        raise source.error("unknown_column", "has no IID column.")
    families = cells["FID"].to_list() if "FID" in cells else [NO_FAMILY] * len(cells)
    return ids_of(families, cells["IID"].to_list(), options)


def ids_of(families: Sequence[str], iids: Sequence[str], options: Options) -> tuple[list[str], list[Notice]]:
    """The IID, or FID_IID where families share IIDs. With `duplicates`, a few shared ones are repeated samples."""
    joined = [iid if fid == NO_FAMILY else f"{fid}_{iid}" for fid, iid in zip(families, iids, strict=True)]
    if options.id_column == "FID_IID":
        return joined, []
    shared = pl.Series(iids).is_duplicated()
    resampled = options.duplicates != "error" and 2 * shared.sum() <= len(iids)
    if options.id_column == "IID" or resampled or len(set(zip(families, iids, strict=True))) == len(set(iids)):
        return list(iids), []
    message = (
        f"Different families have the same IID, such as {quoted([iids[shared.arg_true()[0]]])}, so the ids are "
        f"FID_IID: {quoted(joined, 3)}. Other datasets must spell them so. If one IID is always one individual, set "
        "`id_column` to IID and `duplicates` to first or last."
    )
    return joined, [Notice("ids_with_family", message)]


def ids_of_joined(joined: Sequence[str], options: Options) -> tuple[list[str], list[Notice]]:
    """From FID_IID, in which either part may have underscores of its own."""
    whole = [name.removeprefix(f"{NO_FAMILY}_") for name in joined]
    if options.id_column == "FID_IID":
        return whole, []
    cuts = [_end_of_family(name) for name in joined]
    if all(cuts):
        families = [name[:cut] for name, cut in zip(joined, cuts, strict=True)]
        return ids_of(families, [name[cut + 1 :] for name, cut in zip(joined, cuts, strict=True)], options)
    unclear = [name for name, cut in zip(joined, cuts, strict=True) if not cut and "_" in name]
    message = f"It is unclear where the family ends in {quoted(unclear, 3)}, so the ids are kept whole, as FID_IID."
    return whole, [Notice("ids_with_family", message)] if unclear else []


def _end_of_family(name: str) -> int:
    """0 if it cannot be told. An individual without a family is often given its own id as one."""
    middle = len(name) // 2
    if name.startswith(f"{NO_FAMILY}_") or name.count("_") == 1:
        return name.index("_")
    return middle if name == f"{name[:middle]}_{name[:middle]}" else 0


def read_markers(source: Source, options: Options) -> pl.DataFrame:
    """A list without a header is a .bim, whose fifth column is ALT."""
    table = _read_list(source, PLINK_COLUMNS, headers=("#CHROM",))
    cells = table.cells.rename(_PVAR_NAMES, strict=False)
    if absent := [name for name in ("ID", "POS", "REF", "ALT") if _PVAR_NAMES[name] not in cells]:
        raise source.error("unknown_column", f"lacks the columns {quoted(absent)} of a .pvar file.")
    return excluding_several_alts(describe_plink(replace(table, cells=cells), options))


def _read_list(source: Source, usual: Sequence[str], headers: tuple[str, ...]) -> Table:
    """The columns that a header names, or else the `usual` ones. A .fam may have more, such as GEMMA's traits."""
    lines = {number: text for number, text in source.lines(limit=MAX_TABLE) if not text.startswith("##")}
    columns = usual
    if lines and lines[first := min(lines)].startswith(headers):
        columns = lines.pop(first).removeprefix("#").split()
    if not lines:
        raise source.no_rows()
    numbers = pl.Series(list(lines))
    cells = _split(pl.Series(list(lines.values())).str.strip_chars(), len(columns))
    width = max(len(columns), len(cells[0])) if columns is FAM_COLUMNS else len(columns)
    sheet = Sheet(source, SPACES)
    if (ragged := cells.list.len() != width).any():
        i = ragged.arg_true()[0]
        raise sheet.ragged(numbers[i], len(cells[i]), width)
    wanted = {*usual, *_PVAR_NAMES}
    table = pl.DataFrame(
        {name: cells.list.get(k).str.strip_chars() for k, name in enumerate(columns) if name in wanted}
    )
    return Table(sheet, table, numbers)


def _split(text: pl.Series, width: int) -> pl.Series:
    """PLINK quotes nothing, so its lines can be split all at once. Between tabs, a name may hold spaces."""
    tabbed = all(line.count("\t") >= width - 1 > 0 and line.partition("\t")[0].count(" ") < 5 for line in text[:40])
    return text.str.split("\t") if tabbed else text.str.replace_all(r"\s+", " ").str.split(" ")
