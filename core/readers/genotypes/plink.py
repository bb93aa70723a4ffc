"""PLINK's binary .bed, its text .ped, and the dosages of its .raw. The id is always the IID."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.arrays import Array
from kinfold.core.data.genotypes import MISSING
from kinfold.core.errors import InputError, quoted
from kinfold.core.readers.files import MAX_TABLE, Source
from kinfold.core.readers.genotypes.calls import Calls, Setting, beside, block_size, described
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.genotypes.letters import Call, read_letters
from kinfold.core.readers.genotypes.maps import describe
from kinfold.core.readers.genotypes.matrices import LATER_LETTER
from kinfold.core.readers.grids import Cells, Grid
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import SPACES, Header, Row, Sheet, is_value
from kinfold.core.readers.tables import Table

BED_MAGIC = b"\x6c\x1b"
_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
_BIM_COLUMNS = ["chromosome", "marker", "cM", "position", "effect_allele", "other_allele"]

# A byte holds four calls, the first in its lowest bits: 00 is two copies of the first allele, 01 missing, 10 one.
_DOSAGES = np.array([2, MISSING, 1, 0], np.uint8)
_FOUR_DOSAGES = _DOSAGES[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()


def read_bed(bed: Source, companions: Sequence[Source], setting: Setting) -> Calls:
    if bed.start(3) != BED_MAGIC + b"\x01":
        problem = "does not start like a .bed file of PLINK 1.9 or later. Write it again with `plink --make-bed`."
        raise bed.error("damaged_file", problem)
    if len(companions) != 2:
        found = quoted(source.name for source in (bed, *companions))
        raise InputError("missing_file", f"A .bed file needs its .bim and its .fam, and no other file. Got {found}.")
    fam, bim = sorted(companions, key=_bim_likeness)
    ids = _six_columns(fam, _FAM_COLUMNS).cells["IID"].to_list()
    table = _six_columns(bim, _BIM_COLUMNS)
    if (table.cells["position"] == "0").all():
        table = replace(table, cells=table.cells.drop("position"))
    markers = describe(table, setting.options, SPACES, "marker")
    reading = Reading("plink_bed", "markers_in_rows", "the fifth column of the .bim")
    return Calls(ids, markers, lambda markers: beside(markers, _unpack(bed, len(ids), len(markers))), 2, reading)


def _bim_likeness(source: Source) -> tuple[bool, ...]:
    """Both companions have six columns. Where their names do not tell, a .fam has a sex and a number last."""
    last = [cell for line in source.head for cell in line.text.split()[4:]]
    return source.has_suffix(".bim"), not source.has_suffix(".fam"), not all(map(is_value, last))


def _six_columns(source: Source, columns: list[str]) -> Table:
    """PLINK quotes nothing, so its lines can be split all at once. Between tabs, a name may hold spaces."""
    tabbed = all(line.text.strip().count("\t") == 5 for line in source.head)
    lines = list(source.filled_lines(limit=MAX_TABLE))
    text = pl.Series([line.text for line in lines]).str.strip_chars()
    cells = text.str.split("\t") if tabbed else text.str.replace_all(r"\s+", " ").str.split(" ")
    for i in (cells.list.len() != len(columns)).arg_true():
        raise Sheet(source, SPACES).ragged(lines[i].number, len(cells[i]), len(columns))
    table = pl.DataFrame({name: cells.list.get(k).str.strip_chars() for k, name in enumerate(columns)})
    return Table(source, table, [line.number for line in lines])


def _unpack(bed: Source, n: int, p: int) -> Iterator[Array]:
    width, step = (n + 3) // 4, block_size(n)
    expected = f"the {3 + p * width} bytes that the {n} individuals of the .fam and the {p} markers of the .bim need"
    with bed.open() as stream:
        stream.read(3)
        for start in range(0, p, step):
            size = min(step, p - start) * width
            if len(data := stream.read(size)) < size:
                found = 3 + start * width + len(data)
                problem = f"is cut short: it has {found} of {expected}. Upload it again, with its own .bim and .fam."
                raise bed.error("damaged_file", problem)
            calls = _FOUR_DOSAGES.take(np.frombuffer(data, np.uint8)).view(np.uint8).reshape(-1, 4 * width)
            # A .fam that lost its last lines can still fit the size. Then the padding holds their calls.
            if len(np.unique(calls[:, n:])) > 1:
                raise bed.error("damaged_file", f"has calls for more than the {n} individuals of the .fam.")
            yield calls[:, :n]
        if stream.read(1):
            raise bed.error("damaged_file", f"is longer than {expected}. Check that the three files belong together.")


def is_ped(source: Source) -> bool:
    """No header, a sex and a phenotype in the fifth and sixth columns, and then pairs of alleles."""
    rows = [line.text.split(maxsplit=6) for line in source.head]
    return all(len(row) == 7 and row[4] in ("0", "1", "2", "-9", "NA") and is_value(row[5]) for row in rows)


def read_ped(sheet: Sheet, setting: Setting) -> Calls:
    if (markers := setting.marker_map) is None:
        problem = "looks like PLINK's .ped, which needs its .map. If it is a dosage matrix, it needs a header."
        raise sheet.source.error("missing_file", problem)
    columns = [name for name in markers["marker"] for _ in range(2)]
    batches = Grid(Sheet(sheet.source, SPACES), 6, columns).below(Header([], 0), setting.progress)
    letters = read_letters(map(_paired, batches), setting, _ped_call, by_individual=True)
    reading = Reading("plink_ped", "individuals_in_rows", LATER_LETTER, missing_codes=letters.missing_codes)
    return Calls(letters.leading["1"].to_list(), markers, letters.blocks, letters.ploidy, reading)


def _paired(cells: Cells) -> Cells:
    """One cell for each two."""
    k = len(cells.tokens)
    pairs = cells.codes[:, ::2].astype(np.int64) * k + cells.codes[:, 1::2]
    seen, counts = np.unique(pairs, return_counts=True)
    tokens = cells.tokens.gather(seen // k) + " " + cells.tokens.gather(seen % k)
    return Cells(
        cells.leading, seen.searchsorted(pairs), tokens, counts, lambda i, j, text: cells.error(i, 2 * j, text)
    )


def _ped_call(cell: str) -> Call | None:
    alleles = cell.upper().split()
    if not {"0", "N", "-", "."}.isdisjoint(alleles):
        return ()
    return tuple(alleles) if len(alleles) == 2 and all(a.isascii() and a.isalnum() for a in alleles) else None


def is_raw_header(row: Row) -> bool:
    return [cell.lstrip("#") for cell in row.cells[:6]] == _FAM_COLUMNS


def read_raw(sheet: Sheet, setting: Setting) -> Calls:
    """A column is named marker_G for counted allele G, marker_G(/A) with the other, and marker_0 if it is unknown."""
    header = sheet.header(next(filter(is_raw_header, sheet.head), sheet.head[0]))
    if not (columns := header.names[6:]):
        raise sheet.source.error("no_genotypes", "has no columns of calls after PLINK's first six.")
    batches = Grid(sheet, 6, columns).below(header, setting.progress)
    dosages = read_dosages(batches, setting, by_individual=True, ploidy=2)
    whole = pl.Series(columns)
    parts = whole.str.extract_groups(r"^(.+)_([^_(]+)(?:\(/(.+)\))?$").struct
    dominance = (parts[1] == "HET").fill_null(False)
    markers = described(
        whole.zip_with(dominance | parts[0].is_null(), parts[0]),
        effect_allele=parts[1].replace("0", None),
        other_allele=parts[2].replace("0", None),
        problem=pl.when(dominance).then(pl.lit("is a dominance column, not a dosage")),
    )
    counted = "the allele at the end of each column's name"
    reading = Reading("plink_raw", "individuals_in_rows", counted, "IID", header.row, dosages.missing_codes)
    return Calls(dosages.leading["1"].to_list(), markers, dosages.blocks, 2, reading)
