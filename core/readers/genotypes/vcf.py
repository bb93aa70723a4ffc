"""VCF and BCF. ALT is counted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from uuid import uuid4

import numpy as np
import polars as pl

from kinfold.core.data.genotypes import flipped
from kinfold.core.errors import Notice
from kinfold.core.readers.files import Line, Source
from kinfold.core.readers.genotypes.calls import Block, Calls, Setting, described
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.genotypes.letters import MAX_PLOIDY, STRAY, Call, Letters, read_letters
from kinfold.core.readers.genotypes.maps import or_null, positions
from kinfold.core.readers.grids import Cells, Grid, in_batches
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import Sheet
from kinfold.core.readers.tables import Table

BCF_MAGIC = b"BCF\x02"
_FIXED = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
_NO_PART = 10**6


def is_vcf(source: Source) -> bool:
    return source.start(4) == BCF_MAGIC or source.head[0].text.startswith(("##fileformat=VCF", "#CHROM\tPOS\tID\tREF"))


def read_vcf(sheet: Sheet, setting: Setting) -> Calls:
    source = sheet.source
    lines = _bcf_lines(source, setting) if source.start(4) == BCF_MAGIC else source.filled_lines(setting.progress)
    ids = _samples(source, next((line for line in lines if not line.text.startswith("##")), None))
    if setting.options.vcf_field == "DS":
        return _read_ds(source, ids, lines, setting)
    letters = _read_gt(source, ids, lines, setting)
    markers, notices = _markers(source, letters.leading, setting, "GT")
    reading = Reading("vcf", "markers_in_rows", "ALT, from GT", missing_codes=letters.missing_codes, notices=notices)
    return Calls(ids, markers, lambda markers: _numbered_blocks(letters, markers), letters.ploidy, reading)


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
        texts = chain(reader.raw_header.splitlines(), (str(record).rstrip("\n") for record in reader))
        yield from (Line(number, text) for number, text in enumerate(texts, 1))
    except Exception as error:  # cyvcf2 raises nothing more particular.
        raise source.error("damaged_file", "cannot be read as BCF. Write it again, or upload it as VCF.") from error


def _samples(source: Source, header: Line | None) -> list[str]:
    columns = [cell.strip() for cell in header.text.rstrip().lstrip("#").split("\t")] if header else []
    if columns[:1] == ["CHROM"] and columns[1:2] not in ([], ["POS"]):
        raise source.error("unsupported_format", "is a transposed VCF, which is not read. Export an ordinary VCF.")
    if columns[:8] != _FIXED[:8]:
        raise source.error("missing_header", "lacks VCF's #CHROM line, with tabs between its columns.")
    if len(columns) <= len(_FIXED):
        raise source.error("no_genotypes", "is a VCF with no samples. Export it again with their genotypes.")
    return columns[len(_FIXED) :]


def _batches(source: Source, ids: Sequence[str], lines: Iterable[Line], field: str) -> Iterator[Cells]:
    def part(leading: Sequence[str]) -> int:
        keys = leading[-1].split(":")
        return keys.index(field) if field in keys else _NO_PART

    for cells in Grid(Sheet(source, "\t"), len(_FIXED), ids, part=part).batches(lines):
        yield replace(cells, leading=cells.leading.drop("5", "7"))  # INFO can be larger than the calls.


def _read_gt(source: Source, ids: Sequence[str], lines: Iterable[Line], setting: Setting) -> Letters:
    return read_letters(_batches(source, ids, lines, "GT"), setting, _gt_call, by_individual=False, lone_ploidy=1)


def _gt_call(cell: str) -> Call | None:
    """A call with any allele missing is missing."""
    if not re.fullmatch(r"([/|]?(\d+|\.)([/|](\d+|\.))*)?", cell):
        return None
    alleles = re.findall(r"\d+|\.", cell)
    if len(alleles) > MAX_PLOIDY:
        return None
    return () if "." in alleles else tuple(allele if allele in ("0", "1") else STRAY + allele for allele in alleles)


def _numbered_blocks(letters: Letters, markers: pl.DataFrame) -> Iterator[Block]:
    """In the calls, ALT is spelled 1 and REF 0."""
    spelled = markers.with_columns(
        alt="effect_allele", ref="other_allele", effect_allele=pl.lit("1"), other_allele=pl.lit("0")
    )
    for block, calls in letters.blocks(spelled):
        yield block.with_columns(effect_allele="alt", other_allele="ref").drop("alt", "ref"), calls


def _markers(source: Source, leading: pl.DataFrame, setting: Setting, field: str) -> tuple[pl.DataFrame, list[Notice]]:
    has_field = leading["8"].str.contains(f"(^|:){field}(:|$)")
    if not has_field.any():
        advice = 'If it has dosages, set `vcf_field` to "DS".' if field == "GT" else "Leave `vcf_field` out to read GT."
        raise source.error("no_genotypes", f"has no {field} field in any record. {advice}")
    table = Table(source, leading["1"].alias("POS").to_frame(), leading["row"].to_list())
    problem = pl.when(leading["4"].str.contains(",")).then(pl.lit("has more than two alleles: several ALTs"))
    markers = described(
        leading["2"],
        chromosome=leading["0"],
        position=positions(table, "POS", setting.options, "\t"),
        effect_allele=or_null(leading["4"]),
        other_allele=leading["3"],
        problem=problem.when(~has_field).then(pl.lit(f"has no {field} field")),
    )
    failed = (~leading["6"].is_in([".", "PASS"])).sum()
    message = f"{failed} records have a FILTER other than PASS. They are kept: remove them first if they should not be."
    return markers, [Notice("failed_filters", message)] if failed else []


def _read_ds(source: Source, ids: Sequence[str], lines: Iterator[Line], setting: Setting) -> Calls:
    first = [line for batch in islice(in_batches(lines), 1) for line in batch]
    ploidy, counts_ref = _compare_with_gt(source, ids, first, setting)
    batches = _batches(source, ids, chain(first, lines), "DS")
    dosages = read_dosages(map(_single_alt, batches), setting, by_individual=False, ploidy=ploidy)
    markers, notices = _markers(source, dosages.leading, setting, "DS")
    if counts_ref:
        notices.append(Notice("dosages_flipped", "By its GT, this file's DS counts REF. It was turned to count ALT."))
    reading = Reading("vcf", "markers_in_rows", "ALT, from DS", missing_codes=dosages.missing_codes, notices=notices)

    def blocks(markers: pl.DataFrame) -> Iterator[Block]:
        return ((block, flipped(calls, ploidy) if counts_ref else calls) for block, calls in dosages.blocks(markers))

    return Calls(ids, markers, blocks, ploidy, reading)


def _single_alt(cells: Cells) -> Cells:
    """A record with several ALTs has a list of dosages, and is left out whatever they are."""
    return replace(cells, tokens=cells.tokens.str.replace(r".*,.*", "."))


def _compare_with_gt(source: Source, ids: Sequence[str], lines: Sequence[Line], setting: Setting) -> tuple[int, bool]:
    """The ploidy, and whether DS counts REF, as the first records show."""
    (gt,), (ds,) = _batches(source, ids, lines, "GT"), _batches(source, ids, lines, "DS")
    calls = [_gt_call(token) or () for token in gt.tokens]
    ploidy = setting.options.ploidy or max(map(len, calls)) or 2
    counted = np.array([call.count("1") if len(call) == ploidy else np.nan for call in calls])[gt.codes]
    dosages = _single_alt(ds).numbers([])[0][ds.codes]
    if not (both := np.isfinite(counted + dosages)).any():
        return ploidy, False
    as_alt, as_ref = (np.abs(counted - each)[both].mean() for each in (dosages, ploidy - dosages))
    if min(as_alt, as_ref) > ploidy / 4:
        problem = "has DS values that agree with GT neither as counts of ALT nor of REF. Leave `vcf_field` out."
        raise source.error("bad_genotype", problem)
    return ploidy, bool(as_ref < as_alt)
