"""VCF and BCF. ALT is counted."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from uuid import uuid4

import polars as pl

from kinfold.core.base.errors import Notice
from kinfold.core.readers.files import BCF, Line, Source
from kinfold.core.readers.genotypes.calls import Block, Calls, Setting, described, excluding, excluding_several_alts
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.genotypes.letters import MAX_PLOIDY, STRAY, Call, Letters, Spelling, read_letters
from kinfold.core.readers.genotypes.maps import or_null, positions
from kinfold.core.readers.genotypes.vcf_dosages import LONE_GAP, DosageField
from kinfold.core.readers.grids import Grid, TextCells
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import Sheet
from kinfold.core.readers.tables import Table

_FIXED = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
_KEPT = {k: name for k, name in enumerate(_FIXED) if name not in ("QUAL", "INFO")}
"""INFO can be larger than the calls."""
_NO_PART = 10**6


def is_vcf(source: Source) -> bool:
    return source.start(4) == BCF or source.head[0].startswith(("##fileformat=VCF", "#CHROM\tPOS\tID\tREF"))


def read_vcf(sheet: Sheet, setting: Setting) -> Calls:
    if setting.options.vcf_field == "DS":
        return _read_ds(sheet.source, setting)
    ids, letters = _read_gt(sheet.source, setting, gt_call)
    markers, notices = _markers(sheet.source, letters.leading, setting, "GT")
    reading = Reading("vcf", "markers_in_rows", "ALT, from GT", missing_codes=letters.missing_codes, notices=notices)
    return Calls(ids, markers, lambda markers: numbered_blocks(letters, markers), letters.ploidy, reading)


def _read_gt(source: Source, setting: Setting, spelling: Spelling) -> tuple[list[str], Letters]:
    ids, batches = _batches(source, setting, "GT")
    letters = read_letters(batches, setting, spelling, by_individual=False, lone_ploidy=1)
    letters.check_one_ploidy(ids)
    return ids, letters


def _bcf_lines(source: Source, setting: Setting) -> Iterator[Line]:
    from cyvcf2 import VCF  # Slow to import, and needed for nothing else.

    # Going through the bytes first applies the limits and the checksums before htslib sees them.
    with source.open(setting.progress) as stream:
        while stream.read(2**20):
            pass
    # htslib finds URLs and index names in a path, so it never gets one that a user chose.
    (path := setting.scratch / uuid4().hex).symlink_to(source.path.resolve())
    try:
        reader = VCF(str(path), lazy=True)
        # A text field of BCF can hold line ends, which would start a row that the tokeniser has no room for.
        records = (str(record).replace("\n", " ").rstrip(" ") for record in reader)
        texts = chain(reader.raw_header.splitlines(), records)
        yield from enumerate(texts, 1)
    except Exception as error:  # cyvcf2 raises nothing more particular.
        raise source.error("damaged_file", "cannot be read as BCF. Write it again, or upload it as VCF.") from error


def _samples(source: Source, header: str) -> list[str]:
    columns = [cell.strip() for cell in header.rstrip().lstrip("#").split("\t")]
    if columns[:1] == ["CHROM"] and columns[1:2] not in ([], ["POS"]):
        raise source.error("unsupported_format", "is a transposed VCF, which is not read. Export an ordinary VCF.")
    if columns[:8] != _FIXED[:8]:
        raise source.error("missing_header", "lacks VCF's #CHROM line, with tabs between its columns.")
    if len(columns) <= len(_FIXED):
        raise source.error("no_genotypes", "is a VCF with no samples. Export it again with their genotypes.")
    return columns[len(_FIXED) :]


def _batches(source: Source, setting: Setting, field: str) -> tuple[list[str], Iterator[TextCells]]:
    """The samples, and their values of one field."""

    def part(leading: Sequence[str]) -> int:
        keys = leading[-1].split(":")
        return keys.index(field) if field in keys else _NO_PART

    lines = _bcf_lines(source, setting) if source.start(4) == BCF else source.lines(setting.progress)
    ids = _samples(source, next((text for _, text in lines if not text.startswith("##")), ""))
    batches = Grid(Sheet(source, "\t"), len(_FIXED), ids, part=part).batches(lines)
    return ids, (replace(cells, leading=cells.leading.select(*map(str, _KEPT), "row")) for cells in batches)


def gt_call(cell: str) -> Call | None:
    """A call with any allele missing is missing."""
    if not re.fullmatch(r"([/|]?(\d+|\.)([/|](\d+|\.))*)?", cell):
        return None
    alleles = re.findall(r"\d+|\.", cell)
    if len(alleles) > MAX_PLOIDY:
        return None
    return () if "." in alleles else tuple(allele if allele in ("0", "1") else STRAY + allele for allele in alleles)


def numbered_blocks(letters: Letters, markers: pl.DataFrame) -> Iterator[Block]:
    """In the calls, ALT is spelled 1 and REF 0."""
    spelled = markers.with_columns(
        alt="effect_allele", ref="other_allele", effect_allele=pl.lit("1"), other_allele=pl.lit("0")
    )
    for block, calls in letters.blocks(spelled):
        yield block.with_columns(effect_allele="alt", other_allele="ref").drop("alt", "ref"), calls


def _markers(source: Source, leading: pl.DataFrame, setting: Setting, field: str) -> tuple[pl.DataFrame, list[Notice]]:
    table = Table.of_leading(Sheet(source, "\t"), leading, _KEPT)
    cells = table.cells
    has_field = cells["FORMAT"].str.contains(f"(^|:){field}(:|$)")
    readable = has_field | cells["FORMAT"].str.contains("(^|:)GT(:|$)")
    if not has_field.any():
        advice = 'If it has dosages, set `vcf_field` to "DS".' if field == "GT" else "Leave `vcf_field` out to read GT."
        raise source.error("no_genotypes", f"has no {field} field in any record. {advice}")
    markers = described(
        cells["ID"],
        chromosome=cells["CHROM"],
        position=positions(table, "POS", setting.options),
        effect_allele=or_null(cells["ALT"]),
        other_allele=cells["REF"],
    )
    markers = excluding(excluding_several_alts(markers), ~readable, f"has no {field} field")
    failed = (~cells["FILTER"].is_in([".", "PASS"])).sum()
    message = f"{failed} records have a FILTER other than PASS. They are kept: remove them first if they should not be."
    return markers, [Notice("failed_filters", message)] if failed else []


def _read_ds(source: Source, setting: Setting) -> Calls:
    """The calls are read first: they give the ploidy that bounds the dosages."""
    ids, letters = _read_gt(source, _half(setting, 0), _gt_or_lone_gap)
    markers, notices = _markers(source, letters.leading, setting, "DS")
    ploidy = letters.ploidy if set(letters.calls) - {(), LONE_GAP} else setting.options.ploidy or 2
    _, batches = _batches(source, _half(setting, 1), "DS")
    dosages = read_dosages(map(_single_alt, batches), setting, by_individual=False, ploidy=ploidy)
    field = DosageField.of(source, letters, dosages)
    if field.counts_ref:
        notices.append(Notice("dosages_flipped", "By its GT, this file's DS counts REF. It was turned to count ALT."))
    counted = "ALT, from DS, and from GT where a call has no DS"
    reading = Reading("vcf", "markers_in_rows", counted, missing_codes=dosages.missing_codes, notices=notices)
    return Calls(ids, markers, field.blocks, ploidy, reading)


def _half(setting: Setting, which: int) -> Setting:
    """For one of two passes through the file."""
    return replace(setting, progress=lambda fraction, stage: setting.progress((which + fraction) / 2, stage))


def _gt_or_lone_gap(cell: str) -> Call | None:
    return LONE_GAP if cell == "." else gt_call(cell)


def _single_alt(cells: TextCells) -> TextCells:
    """A record with several ALTs has a list of dosages, and is left out whatever they are."""
    return replace(cells, leading=cells.leading.select("row"), tokens=cells.tokens.str.replace(r".*,.*", "."))
