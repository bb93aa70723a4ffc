"""Which file of an upload holds the calls, and in which format. Content decides, not the name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Progress
from kinfold.core.readers import names
from kinfold.core.readers.brapi.replies import is_reply
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes import bimbam, blupf90, dart, matrices, plink, plink_binary, reports, vcf
from kinfold.core.readers.genotypes.brapi import read_brapi
from kinfold.core.readers.genotypes.calls import Calls, Setting
from kinfold.core.readers.genotypes.maps import mapped, names_a_map, read_map, with_unique_names
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import SPACES, Row, Sheet

Reader = Callable[[Sheet, Setting], Calls]

_READERS: dict[str, Reader] = {
    "dosage": matrices.read_matrix,
    "letters": matrices.read_matrix,
    "hapmap": matrices.read_hapmap,
    "plink_ped": plink.read_ped,
    "plink_raw": plink.read_raw,
    "plink_traw": plink.read_traw,
    "vcf": vcf.read_vcf,
    "dart_one_row": dart.read_dart,
    "dart_two_row": dart.read_dart,
    "dart_silico": dart.read_dart,
    "dartag": dart.read_dartag,
    "illumina": reports.read_report,
    "long": reports.read_report,
    "blupf90": blupf90.read_blupf90,
}
_BY_HEADER: dict[Callable[[Row], bool], Reader] = {
    matrices.is_hapmap_header: matrices.read_hapmap,
    plink.is_raw_header: plink.read_raw,
    plink.is_traw_header: plink.read_traw,
    dart.is_dart_header: dart.read_dart,
    dart.is_dartag_header: dart.read_dartag,
    reports.is_report_header: reports.read_report,
}
_REFUSED = {
    ("probesetid",): "an Axiom report. Export VCF or PLINK files from the Axiom Analysis Suite",
    ("kbiosciencesgenotypingreport",): "an LGC genotyping report. Export its grid of samples by markers",
    ("platename", "well", "sampleid"): "an AgriPlex table. Keep only the column of ids and those of the markers",
}
"""By the names that start a row: layouts that would pass for a matrix or a report, and be misread."""


def read_calls(sources: Sequence[Source], options: Options, scratch: Path, progress: Progress) -> Calls:
    calls = _read(sources, Setting(options, scratch, progress))
    if options.ploidy not in (None, calls.ploidy):
        problem = f"The format {calls.reading.format} has ploidy {calls.ploidy}, not {options.ploidy}."
        raise InputError("wrong_ploidy", f"{problem} Leave the `ploidy` option out.")
    return calls.with_markers(*with_unique_names(calls.markers))


def _read(sources: Sequence[Source], setting: Setting) -> Calls:
    """First come the formats whose ids are in a file of their own."""
    layout = setting.options.format
    if layout == "brapi" or any(map(is_reply, sources)):
        return read_brapi(sources, setting)
    binary = next(filter(plink_binary.is_binary, sources), None)
    if binary or layout in ("plink_bed", "plink_pgen"):
        binary = binary or sources[0]
        return plink_binary.read_binary(binary, [source for source in sources if source is not binary], setting)
    if layout == "plink_tped" or any(source.has_suffix(".tped", ".tfam") for source in sources):
        return plink.read_tped(sources, setting)
    if any(source.has_suffix(".psam", ".pvar") for source in sources):
        raise InputError("missing_file", "A .psam and a .pvar file need their .pgen in the same upload.")
    if any(map(vcf.is_vcf, sources)):
        return _read_text(sources, setting)
    if layout == "bimbam" or (layout is None and any(map(bimbam.is_bimbam, sources))):
        return bimbam.read_bimbam(sources, setting)
    if any(source.has_suffix(".fam") for source in sources):
        raise InputError("missing_file", "A .fam file needs its .bed and its .bim in the same upload.")
    return _read_text(sources, setting)


def _read_text(sources: Sequence[Source], setting: Setting) -> Calls:
    options = setting.options
    (sheet, reader), *others = sorted((_identified(source, options) for source in sources), key=_map_likeness)
    reader = _READERS.get(options.format or "", reader)
    parts = [other for other, each in others if each is reader is reports.read_report]
    maps = [other for other, each in others if each is matrices.read_matrix]
    if len(maps) > 1 or len(parts) + len(maps) < len(others):
        advice = "To join several, upload each alone and combine them with `sources`."
        raise InputError("too_many_files", f"An upload has one file of genotypes, and at most one map. {advice}")
    marker_map = read_map(maps[0], options) if maps else None
    setting = replace(setting, marker_map=marker_map)
    calls = reports.read_reports([sheet, *parts], setting) if parts else reader(sheet, setting)
    if marker_map is None or calls.markers is marker_map:
        return calls
    return mapped(calls, marker_map, maps[0].source)


def _identified(source: Source, options: Options) -> tuple[Sheet, Reader]:
    if vcf.is_vcf(source):
        return Sheet(source, "\t"), vcf.read_vcf
    if blupf90.is_blupf90(source):
        return Sheet(source, SPACES), blupf90.read_blupf90
    if plink.is_ped(source):
        return Sheet(source, SPACES), plink.read_ped
    sheet = Sheet.of(source, options)
    for row in sheet.head:
        start = tuple(map(names.folded, row.cells[:3]))
        for key, layout in _REFUSED.items():
            if start[: len(key)] == key and not options.format:
                raise source.error("unsupported_format", f"is {layout}, and upload that: this layout is not read.")
        for is_header, reader in _BY_HEADER.items():
            if is_header(row):
                return sheet, reader
    if sheet.head[0].cells[:2] == ["*", "*"] and not options.format:
        problem = "starts with DArT's lines of stars, but has no AlleleID or CloneID column. Give the `format` option."
        raise source.error("ambiguous_format", problem)
    return sheet, matrices.read_matrix


def _map_likeness(identified: tuple[Sheet, Reader]) -> tuple[bool, bool, int]:
    """A map is in no format of its own, and has a map's header or fewer columns than the calls."""
    sheet, reader = identified
    if reader is not matrices.read_matrix:
        return False, False, 0
    top = sheet.top_row(Options())
    is_map = sheet.source.has_suffix(".map") or (names_a_map(top.cells) and top.width <= 20)
    return True, is_map, -top.width
