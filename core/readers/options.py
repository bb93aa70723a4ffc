"""What a user can say about their files, and what a reader says back about how it took them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from kinfold.core.base.errors import Notice

GenotypeFormat = Literal[
    "dosage",
    "letters",
    "hapmap",
    "plink_bed",
    "plink_pgen",
    "plink_ped",
    "plink_tped",
    "plink_raw",
    "plink_traw",
    "vcf",
    "dart_one_row",
    "dart_two_row",
    "dart_silico",
    "dartag",
    "illumina",
    "long",
    "blupf90",
    "bimbam",
    "brapi",
]
PhenotypeFormat = Literal["wide", "long", "brapi"]
Orientation = Literal["individuals_in_rows", "markers_in_rows"]
OnConflict = Literal["error", "first", "last", "keep"]
BareCalls = Literal["allele", "dosage"]
Repeats = Literal["error", "mean", "first", "last", "keep"]
Strand = Literal["top", "forward", "plus", "ab"]


@dataclass(frozen=True)
class Derivation:
    """Part number `part`, counted from 1, of `column` cut at each `split`."""

    column: str
    split: str
    part: int


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the reader. The fields are described where the API publishes them."""

    format: GenotypeFormat | PhenotypeFormat | None = None
    ploidy: int | None = None
    orientation: Orientation | None = None
    id_column: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    groups: Sequence[str] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)
    derive: Mapping[str, Derivation] = field(default_factory=dict)
    duplicates: Literal["error", "first", "last"] = "error"
    key: Sequence[str] | None = None
    on_conflict: OnConflict | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    columns: Sequence[str] | None = None
    sheet: str | None = None
    vcf_field: Literal["GT", "DS"] = "GT"
    strand: Strand | None = None
    bare_calls: BareCalls | None = None
    repeats: Repeats = "error"
    unclear_pedigrees: Literal["error", "unknown"] = "error"
    near_matches: Literal["error", "keep"] = "error"
    flip: bool | Sequence[str] = False
    trust_markers: bool = False


@dataclass(frozen=True)
class Reading:
    """How the files were taken. `missing_codes` are the spellings of a missing value that were met."""

    format: str
    orientation: Orientation | None = None
    counted_allele: str | None = None
    _: KW_ONLY
    id_column: str | None = None
    header_row: int | None = None
    missing_codes: Sequence[str] = ()
    notices: Sequence[Notice] = ()
    invented_names: bool | None = None
