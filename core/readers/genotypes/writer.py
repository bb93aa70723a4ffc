"""The one writer of stored genotypes. It holds one block of markers at a time."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.exclusions import SCHEMA, excluded, gather
from kinfold.core.base.workspace import Progress
from kinfold.core.data import stored
from kinfold.core.data.genotypes import Genotypes, marker_table
from kinfold.core.data.ids import colliding_ids, repeated
from kinfold.core.data.tally import Tally
from kinfold.core.readers.genotypes.calls import Calls
from kinfold.core.readers.genotypes.letters import UNKNOWN_ALLELE
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.synonyms import renamed


@dataclass(frozen=True)
class Written:
    """`kept` are the positions of the stored individuals among those of the calls."""

    genotypes: Genotypes
    tally: Tally
    excluded: pl.DataFrame
    reading: Reading
    kept: list[int]


def write_genotypes(folder: Path, calls: Calls, options: Options, progress: Progress) -> Written:
    all_ids = _ids(calls, options)
    kept = _kept_individuals(all_ids, options)
    ids = [all_ids[i] for i in kept]
    tally = Tally(len(ids), calls.ploidy)
    digest = hashlib.sha256()
    described = []
    done = 0
    with (folder / stored.CALLS).open("wb") as file:
        for markers, block in calls.blocks(calls.markers):
            sound = markers["problem"].is_null().to_numpy()
            block = block if sound.all() else block[sound]
            block = np.ascontiguousarray(block if len(ids) == len(all_ids) else block[:, kept])
            file.write(block.data)
            digest.update(block.data)
            tally.add(block)
            described.append(markers)
            done += len(markers)
            progress(done / len(calls.markers), "storing")
    every = pl.concat(described, rechunk=True)
    faulty = every.filter(pl.col("problem").is_not_null())
    table = marker_table(every.filter(pl.col("problem").is_null()).with_columns(tally.markers()))
    _check_usable(table, faulty)
    digest.update(json.dumps([ids, calls.ploidy, table.drop("centimorgans").write_csv()]).encode())
    stored.save_genotypes(folder, ids, table, block.dtype.name, calls.ploidy, digest.hexdigest())
    twice = repeated(all_ids)
    left_out = [
        faulty.select(kind=pl.lit("marker"), name="marker", trait=None, reason="problem").cast(SCHEMA),
        excluded("individual", twice, f"genotyped more than once: all but the {options.duplicates} are left out"),
    ]
    notices = [*calls.reading.notices, *_notices(faulty, twice, options), *colliding_ids(ids)]
    reading = replace(calls.reading, notices=notices)
    return Written(stored.open_genotypes(folder), tally, gather(left_out), reading, kept)


def _ids(calls: Calls, options: Options) -> list[str]:
    """Those of stored datasets are comparable already, and any that were kept apart there must stay so."""
    if calls.reading.format == "combined":
        return [options.synonyms.get(name, name) for name in calls.ids]
    return renamed(calls.ids, options.synonyms)


def _kept_individuals(ids: Sequence[str], options: Options) -> list[int]:
    if "" in ids:
        problem = f"Individual number {ids.index('') + 1} of the genotypes has no id."
        raise InputError("missing_id", f"{problem} Give it one.")
    if (twice := repeated(ids)) and options.duplicates == "error":
        raise InputError(
            "duplicate_ids",
            f"{len(twice)} ids are genotyped more than once: {quoted(twice)}. Set the `duplicates` option to first or "
            "last to keep one of each, or give each sample its own id. If these are not ids, see `id_column`.",
        )
    order: Iterable[int] = range(len(ids)) if options.duplicates == "last" else reversed(range(len(ids)))
    return sorted({ids[i]: i for i in order}.values())


def _check_usable(markers: pl.DataFrame, faulty: pl.DataFrame) -> None:
    # A letter that stands for a missing call would cost every marker that has a gap.
    strays = faulty.filter(pl.col("problem").str.starts_with(UNKNOWN_ALLELE))
    if len(strays) > max(10, len(markers) / 10):
        problem = f"{len(strays):,} markers have calls that name no allele. {_reasons(strays)}"
        raise InputError("bad_genotype", f"{problem} To read such calls as missing, list them in `missing`.")
    if markers.is_empty():
        raise InputError("no_genotypes", f"No marker can be used. {_reasons(faulty)} Check `ploidy` and `missing`.")
    if not markers["called"].sum():
        raise InputError("no_genotypes", "Every call is missing. Check the file, and the `missing` option.")


def _reasons(faulty: pl.DataFrame) -> str:
    commonest = Counter(faulty["problem"]).most_common(1)[0][0]
    example = faulty.filter(pl.col("problem") == commonest)["marker"][0]
    return f"For example, {quoted([example])} {commonest}."


def _notices(faulty: pl.DataFrame, twice: Sequence[str], options: Options) -> list[Notice]:
    notices = []
    if len(faulty):
        message = f"The table `excluded` lists the markers left out, {len(faulty):,} in all. {_reasons(faulty)}"
        notices.append(Notice("markers_excluded", message))
    if twice:
        message = (
            f"{len(twice)} ids were genotyped more than once, and the {options.duplicates} was kept: {quoted(twice)}."
        )
        notices.append(Notice("duplicate_ids", message))
    return notices
