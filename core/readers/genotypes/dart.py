"""Reports of Diversity Arrays Technology. DArTseq counts the SNP allele or a fragment, and DArTag the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.data.genotypes import MISSING
from kinfold.core.readers import names
from kinfold.core.readers.genotypes.calls import Block, Calls, Setting, beside, described
from kinfold.core.readers.genotypes.dosages import MISSING_CALLS, read_dosages
from kinfold.core.readers.genotypes.maps import or_null, positions
from kinfold.core.readers.grids import Grid, TextCells
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import Header, Row, Sheet
from kinfold.core.readers.tables import Table

_KEYS = ("alleleid", "cloneid")
_DESCRIPTIONS = (
    *("allele", "clone", "trimmed", "chrom", "aln", "strand", "callrate", "oneratio", "freqh", "avg", "stdev"),
    *("qpmr", "repavg", "reproducibility"),
)
_REFERENCE_ROW = r"\|[FR]\|\d+--"


def is_dart_header(row: Row) -> bool:
    return names.folded(row.cells[0]) in _KEYS


def read_dart(sheet: Sheet, setting: Setting) -> Calls:
    header = sheet.header_like(is_dart_header, setting.options)
    columns, ids = _columns_and_ids(sheet, header)
    layout = setting.options.format or _layout(sheet, header, columns)
    ploidy = 2 if layout == "dart_one_row" else 1
    batches = Grid(sheet, len(columns), ids).below(header, setting.progress)
    checked = (_checked(cells, ploidy, setting.options.missing) for cells in batches)
    scores = read_dosages(checked, setting, by_individual=False, ploidy=ploidy)
    markers = _markers(sheet, columns, scores.leading, setting)
    counted = "presence of the fragment" if layout == "dart_silico" else "the SNP allele"
    reading = Reading(layout, "markers_in_rows", counted, header_row=header.row)
    if layout != "dart_two_row":
        return scores.as_calls(ids, markers, reading)
    _check_pairs(sheet, markers, scores.leading["row"])

    def blocks(snps: pl.DataFrame) -> Iterator[Block]:
        return beside(snps, _from_pairs(presence for _, presence in scores.blocks(markers)))

    return replace(scores.as_calls(ids, markers[1::2], reading), blocks=blocks, ploidy=2)


def is_dartag_header(row: Row) -> bool:
    return [names.folded(cell) for cell in row.cells[:2]] == ["markerid", "avgcountref"]


def read_dartag(sheet: Sheet, setting: Setting) -> Calls:
    """The allele dose report. It names no alleles, and does not state its ploidy."""
    header = sheet.header_like(is_dartag_header, setting.options)
    columns, ids = _columns_and_ids(sheet, header)
    if names.find(columns, ["freqhets"]) is not None and not setting.options.format:
        problem = "may hold doses or DArT's scores. Give `format`: dartag, or dart_one_row if 2 is the heterozygote."
        raise sheet.source.error("ambiguous_format", problem)
    batches = Grid(sheet, len(columns), ids).below(header, setting.progress)
    doses = read_dosages(batches, setting, by_individual=False, ploidy=setting.options.ploidy or 2)
    reading = Reading("dartag", "markers_in_rows", "the reference allele", header_row=header.row)
    return doses.as_calls(ids, _markers(sheet, columns, doses.leading, setting), reading)


def _columns_and_ids(sheet: Sheet, header: Header) -> tuple[list[str], list[str]]:
    leading = _count_leading(sheet, header)
    if leading >= len(header.names):
        raise sheet.source.error("no_genotypes", "is a DArT report with no samples.")
    return header.names[:leading], header.names[leading:]


def _count_leading(sheet: Sheet, header: Header) -> int:
    """The lines above the header have a star over each column that describes the marker."""
    if starred := [row for row in sheet.head if row.number < header.last and row.cells[0] == "*"]:
        return max(k for k, cell in enumerate(starred[0].cells, 1) if cell == "*")
    usual = (
        name.startswith(_DESCRIPTIONS) or name in ("snp", "snpposition", "pic", "picref", "picsnp")
        for name in map(names.folded, header.names[:60])
    )
    return max((k for k, is_usual in enumerate(usual, 1) if is_usual), default=1)


def _layout(sheet: Sheet, header: Header, columns: Sequence[str]) -> str:
    rows = sheet.below(header)
    snp = names.find(columns, ["snp"])
    first = pl.Series([row.cells[0] for row in rows], dtype=pl.String)
    if first.str.contains(_REFERENCE_ROW).any() or (snp and rows and rows[0].cells[snp : snp + 1] == [""]):
        return "dart_two_row"
    if snp is not None or names.find(columns, ["freqhets"]) is not None:
        return "dart_one_row"
    if names.find(columns, ["oneratio", "reproducibility"]) is not None:
        return "dart_silico"
    problem = (
        "has DArT's ids but not the columns that tell how it is coded. Give `format`: dart_one_row if 2 is the "
        "heterozygote, dosage (with `orientation`) if 1 is, dart_two_row or dart_silico."
    )
    raise sheet.source.error("ambiguous_format", problem)


def _checked(cells: TextCells, highest: int, missing: Sequence[str]) -> TextCells:
    """In one row, 2 is the heterozygote and 1 the SNP homozygote, so they change places."""
    scores = ["0", "1", "2"][: highest + 1]
    if (bad := ~cells.tokens.is_in([*scores, *MISSING_CALLS, *missing])).any():
        raise cells.error_about(bad.to_numpy(), f"where this DArT report can only have {', '.join(scores)} or -.")
    return replace(cells, tokens=cells.tokens.replace({"1": "2", "2": "1"})) if highest == 2 else cells


def _markers(sheet: Sheet, columns: Sequence[str], leading: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """A report may map its markers to several genomes. The first is taken."""
    folded = [name.casefold() for name in columns]
    found: dict[str, pl.Series] = {}
    chromosomes = [k for k, name in enumerate(folded) if name.partition("_")[0] == "chrom"]
    places = [k for start in ("chrompossnp_", "chrompos") for k, name in enumerate(folded) if name.startswith(start)]
    if chromosomes:
        found["chromosome"] = or_null(leading[:, chromosomes[0]])
    if places:
        name = columns[places[0]]
        found["position"] = positions(Table.of_leading(sheet, leading, {places[0]: name}), name, setting.options)
    alleles = leading[:, names.find(columns, ["snp"]) or 0].str.extract_groups(r"([ACGT])>([ACGT])$").struct
    return described(leading["0"], other_allele=alleles[0], effect_allele=alleles[1], **found)


def _check_pairs(sheet: Sheet, markers: pl.DataFrame, rows: pl.Series) -> None:
    """The reference allele's row is named 100|F|0--12:A>G, and the SNP's, just below, 100|F|0-12:A>G-12:A>G."""
    clones = markers["marker"].str.extract(r"^([^|]*)").to_list()
    is_reference = markers["marker"].str.contains(_REFERENCE_ROW)
    is_reference = is_reference if is_reference.any() else markers["effect_allele"].is_null()
    for i in range(0, len(clones), 2):
        starts_a_pair = is_reference[i] and clones[i + 1 : i + 2] == [clones[i]]
        if not starts_a_pair or (is_reference[i + 1] and not is_reference.all()):
            problem = "does not start a pair of a reference row and its SNP row. Upload the report in its own order."
            raise sheet.source.error("unpaired_row", problem, rows[i])


def _from_pairs(blocks: Iterator[Array]) -> Iterator[Array]:
    """Dosages from the presence of each allele. Where neither is present, there is no call."""
    left = None
    for block in blocks:
        rows = block if left is None else np.vstack([left, block])
        paired = len(rows) - len(rows) % 2
        reference = rows[:paired:2]
        snp = rows[1:paired:2]
        left = rows[paired:]
        called = (reference != MISSING) & (snp != MISSING) & (reference + snp > 0)
        yield np.where(called, 1 + snp - reference, np.uint8(MISSING))
