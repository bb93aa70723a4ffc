"""A VCF's dosages (DS), held against its calls (GT), which show their allele and their scale and fill their gaps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Bools
from kinfold.core.data.genotypes import MISSING
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.calls import Block, excluding
from kinfold.core.readers.genotypes.dosages import Dosages
from kinfold.core.readers.genotypes.letters import STRAY, Call, Letters

LONE_GAP: Call = (".",)
"""A missing GT written as one dot. PLINK 2 means a haploid call by it, and other programs any call."""


@dataclass(frozen=True)
class _Records:
    """Each array is (markers, individuals), with NaN for no value. In `called`, a lone allele is a homozygote."""

    called: Array
    dosages: Array
    haploid: Bools
    other_ploidy: Bools


@dataclass(frozen=True)
class DosageField:
    """Most programs give a haploid call a DS from 0 to 1, which `haploid_scale` brings to that of the others."""

    letters: Letters
    dosages: Dosages
    haploid_scale: int = 1
    counts_ref: bool = False

    @classmethod
    def of(cls, source: Source, letters: Letters, dosages: Dosages) -> "DosageField":
        field = cls(letters, dosages)
        ploidy = dosages.ploidy
        has_haploids = any(len(call) == 1 for call in letters.calls)
        if has_haploids and not any((each.dosages[each.haploid] > 1).any() for each in field._records()):
            field = replace(field, haploid_scale=ploidy)
        as_alt = as_ref = compared = 0.0
        for records in field._records():
            as_alt += np.nansum(np.abs(records.called - records.dosages))
            as_ref += np.nansum(np.abs(records.called - (ploidy - records.dosages)))
            compared += np.isfinite(records.called + records.dosages).sum()
        if min(as_alt, as_ref) > compared * ploidy / 4:
            problem = "has DS values that agree with GT neither as counts of ALT nor of REF. Leave `vcf_field` out."
            raise source.error("bad_genotype", problem)
        return replace(field, counts_ref=bool(as_ref < as_alt))

    def blocks(self, markers: pl.DataFrame) -> Iterator[Block]:
        ploidy = self.dosages.ploidy
        uneven = f"has calls of another ploidy in a dataset of ploidy {ploidy}"
        start = 0
        for records in self._records():
            dosages = ploidy - records.dosages if self.counts_ref else records.dosages
            calls = np.where(np.isnan(dosages), records.called, dosages)
            is_uneven = pl.Series(np.asarray(records.other_ploidy.any(axis=1)))
            described = excluding(markers.slice(start, len(calls)), is_uneven, uneven)
            yield described, np.nan_to_num(calls, nan=MISSING).astype(np.uint8) if self.dosages.whole else calls
            start += len(calls)

    def _records(self) -> Iterator[_Records]:
        calls, ploidy = self.letters.calls, self.dosages.ploidy
        called = np.array([_dosage(call, ploidy) for call in calls], np.float32)
        is_gap = np.array([call == LONE_GAP for call in calls])
        is_lone = np.array([len(call) == 1 for call in calls]) & ~is_gap
        is_uneven = np.array([len(call) not in (0, 1, ploidy) for call in calls])
        gaps_are_haploid = is_lone.any() and "./." in self.letters.missing_codes
        for codes, dosages in zip(self.letters.spool.blocks(), self.dosages.floats(), strict=True):
            lone = is_lone[codes]
            haploid = lone | (is_gap[codes] & (gaps_are_haploid | lone.any(axis=1, keepdims=True)))
            dosages[haploid] *= self.haploid_scale
            yield _Records(called[codes], dosages, haploid, is_uneven[codes])


def _dosage(call: Call, ploidy: int) -> float:
    if call == LONE_GAP or len(call) not in (1, ploidy) or any(allele.startswith(STRAY) for allele in call):
        return np.nan
    return call.count("1") * ploidy / len(call)
