"""What the reader of each format is given, and what it hands to the one writer of the stored form."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.workspace import Progress
from kinfold.core.readers.grids import TextCells
from kinfold.core.readers.options import Options, Reading

BLOCK_CELLS = 2**22
AS_GIVEN = "the dosage as given"
LATER_LETTER = "the allele that the file or its map lists as counted, else the later of the two in the alphabet"

DESCRIPTION = pl.Schema(
    {
        "marker": pl.String,
        "chromosome": pl.String,
        "position": pl.Float64,
        "centimorgans": pl.Float64,
        "effect_allele": pl.String,
        "other_allele": pl.String,
        "problem": pl.String,
    }
)
"""What a file says of its markers. One with a `problem` is left out, for that reason."""

Block = tuple[pl.DataFrame, Array]
"""The description of some markers, and their calls (markers, individuals) as they are stored."""


@dataclass(frozen=True)
class Setting:
    """`marker_map` is the description from a further file, if one came with the calls."""

    options: Options
    scratch: Path
    progress: Progress
    marker_map: pl.DataFrame | None = None


@dataclass(frozen=True)
class Calls:
    """`blocks` takes `markers`, once the map has been joined to them, and goes through them in order."""

    ids: Sequence[str]
    markers: pl.DataFrame
    blocks: Callable[[pl.DataFrame], Iterator[Block]]
    ploidy: int
    reading: Reading

    def with_markers(self, markers: pl.DataFrame, notices: Sequence[Notice]) -> "Calls":
        return replace(self, markers=markers, reading=replace(self.reading, notices=[*self.reading.notices, *notices]))


def described(marker: Iterable[str], **columns: pl.Series | pl.Expr) -> pl.DataFrame:
    """A frame of `DESCRIPTION`, null where a column is not given."""
    given = pl.DataFrame({"marker": pl.Series(marker, dtype=pl.String)}).with_columns(**columns)
    return given.select(
        (pl.col(name) if name in given else pl.lit(None).alias(name)).cast(dtype) for name, dtype in DESCRIPTION.items()
    )


def excluding(markers: pl.DataFrame, where: pl.Expr | pl.Series, problem: str) -> pl.DataFrame:
    """A marker that already has a problem keeps it."""
    return markers.with_columns(problem=pl.coalesce("problem", pl.when(where).then(pl.lit(problem))))


def excluding_several_alts(markers: pl.DataFrame, called: pl.Series | bool = False) -> pl.DataFrame:
    """Those that list several, or at which a later one is `called`."""
    several = pl.col("effect_allele").str.contains(",") | called
    return excluding(markers, several, "has more than two alleles: several ALTs")


def beside(markers: pl.DataFrame, arrays: Iterable[Array]) -> Iterator[Block]:
    """Each array of calls with its own rows of `markers`."""
    start = 0
    for array in arrays:
        yield markers.slice(start, len(array)), array
        start += len(array)


def cells_of(
    leading: pl.DataFrame, codes: Array, tokens: pl.Series, error: Callable[[int, int, str], InputError]
) -> TextCells:
    """From positions in a list of tokens, of which only those that occur are kept."""
    counts = np.bincount(codes.ravel(), minlength=len(tokens))
    seen = counts > 0
    return TextCells(leading, (seen.cumsum() - 1)[codes], tokens.filter(seen), counts[seen], error)


def in_blocks(codes: Array, tokens: pl.Series, markers: Sequence[str], samples: Sequence[str]) -> Iterator[TextCells]:
    """Calls that were gathered in memory, as (markers, samples) of positions in `tokens`."""
    for start in range(0, len(markers), step := block_size(len(samples))):

        def error(j: int, i: int, problem: str, start: int = start) -> InputError:
            where = f"Sample {quoted([samples[i]])} has at marker {quoted([markers[start + j]])}"
            return InputError("bad_genotype", f"{where} {problem}")

        yield cells_of(pl.DataFrame(), codes[start : start + step], tokens, error)


def block_size(individuals: int) -> int:
    return max(1, BLOCK_CELLS // individuals)
