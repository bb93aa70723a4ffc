"""The calls of a request, through the decoders and the writer that an upload goes through."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from math import ceil
from pathlib import Path

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.base.workspace import no_progress
from kinfold.core.readers.genotypes.calls import Block, Calls, Setting, described, in_blocks
from kinfold.core.readers.genotypes.dosages import MISSING_CALLS, read_dosages
from kinfold.core.readers.genotypes.letters import letter_call, read_letters
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import is_number
from kinfold.worker.jobs.score.spec import Sample

_Blocks = Callable[[pl.DataFrame], Iterator[Block]]


def calls_of(samples: Sequence[Sample], ploidy: int, trusted: bool, scratch: Path) -> Calls:
    """At the fit's `ploidy`, unless they are dosages that plainly have a lower one and are not `trusted`."""
    ids = [sample.id for sample in samples]
    markers = list(samples[0].calls if len(samples) == 1 else dict.fromkeys(chain(*(each.calls for each in samples))))
    codes, tokens = _coded(samples, markers)
    counts = np.bincount(codes.ravel())
    setting = Setting(Options(ploidy=ploidy), scratch, no_progress)
    if _are_letters(tokens, counts):
        blocks = _letters(codes, tokens, markers, ids, setting)
        return Calls(ids, described(markers), blocks, ploidy, Reading("letters"))
    dosages = read_dosages(in_blocks(codes, tokens, markers, ids), setting, by_individual=False)
    shown = ploidy if trusted else _ploidy_shown(tokens, counts, ploidy)
    return Calls(ids, described(markers), dosages.blocks, shown, Reading("dosage", notices=dosages.notices))


def _ploidy_shown(tokens: pl.Series, counts: Array, ploidy: int) -> int:
    """Among a hundred dosages some are above half the ploidy, unless all are 0, as in the reference genome's line."""
    values = tokens.cast(pl.Float64, strict=False).to_numpy()
    is_dosage = (values >= 0) & (values <= ploidy)
    highest = values[is_dosage].max(initial=0)
    return ceil(highest) if counts[is_dosage].sum() >= 100 and 0 < highest <= ploidy / 2 else ploidy


def _coded(samples: Sequence[Sample], markers: Sequence[str]) -> tuple[Array, pl.Series]:
    """(markers, samples) of positions among the distinct calls, and those as a file would spell them."""
    columns = [
        list(each.calls.values() if list(each.calls) == markers else map(each.calls.get, markers)) for each in samples
    ]
    position = {call: k for k, call in enumerate(dict.fromkeys(chain(*columns)))}
    codes = np.column_stack([np.fromiter(map(position.get, column), np.int64, len(markers)) for column in columns])
    tokens = ["NA" if call is None else str(call).strip().removesuffix(".0") for call in position]
    return codes, pl.Series(tokens, dtype=pl.String)


def _are_letters(tokens: pl.Series, counts: Array) -> bool:
    """By the majority, so that an error names the stray call."""
    called = [(token, count) for token, count in zip(tokens, counts, strict=True) if token not in (*MISSING_CALLS, "0")]
    numbers = sum(count for token, count in called if is_number(token))
    return bool(numbers < sum(count for token, count in called if not is_number(token) and letter_call(token)))


def _letters(codes: Array, tokens: pl.Series, markers: Sequence[str], ids: Sequence[str], setting: Setting) -> _Blocks:
    """A few samples show few distinct rows of calls, and each is decoded once."""
    rows = pl.from_numpy(codes, orient="row").select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy()
    first = np.unique(rows, return_index=True)[1]
    names = [markers[j] for j in first]
    letters = read_letters(in_blocks(codes[first], tokens, names, ids), setting, by_individual=False)
    facts, dosages = zip(*letters.blocks(described(names)), strict=True)

    def blocks(all_markers: pl.DataFrame) -> Iterator[Block]:
        yield pl.concat(facts)[rows].with_columns(all_markers["marker"]), np.concatenate(dosages)[rows]

    return blocks
