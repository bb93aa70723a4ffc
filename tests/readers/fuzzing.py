"""Feeds random text to the compiled loops that read users' files, in a build that checks every index.

usage: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.readers.fuzzing ROUNDS [FIRST_SEED]

numba's cache does not tell a checked build from a plain one, so it must be an empty one.
"""

import gzip
import random
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kinfold.core.base.errors import InputError
from kinfold.core.data import tally
from kinfold.core.readers import grids
from tests.readers import formats
from tests.readers.uploading import Uploader

PIECES = [
    "",
    ",",
    ";",
    "\t",
    " ",
    '"',
    '""',
    ":",
    "::",
    "/",
    "|",
    "0",
    "1",
    "2.5",
    "A",
    "é",
    "郑",
    "\r",
    "\0",
    "x" * 40,
]
BYTES = [piece.encode() for piece in PIECES] + [b"\n", b"\xff"]


def prove_that_indices_are_checked():
    """Each loop gets an output that is too short. It is a view of a longer one, so a plain build does no harm."""
    text, room = np.frombuffer(b"a,b\n", np.uint8), np.zeros(64, np.uint8)
    tables = np.zeros(8, np.uint32), np.zeros(2, np.uint64), np.zeros(2, np.int64)
    outputs = np.zeros((1, 2), np.uint32), np.zeros(1, np.int64)
    overruns = [
        lambda: grids._factorize(text, ord(","), np.array([grids.WHOLE_CELL]), *outputs, *tables, room[:1]),
        lambda: tally._add(room[:4].reshape(2, 2), np.float32(2), np.zeros((9, 5))[:1], np.zeros((3, 2), np.float32)),
    ]
    for overrun in overruns:
        with suppress(IndexError):
            overrun()
            sys.exit("This build does not check its indices.")


def plain_cells(row, separator, part):
    """What the tokeniser should find: separators between quotes are text, and the quotes themselves are dropped."""
    cells = [""]
    for k, stretch in enumerate(row.split('"')):
        first, *others = [stretch] if k % 2 else stretch.split(separator)
        cells[-1:] = [cells[-1] + first, *others]
    return cells if part == grids.WHOLE_CELL else ["".join(cell.split(":")[part : part + 1]) for cell in cells]


def fuzz_the_tokeniser(rng):
    separator, width = rng.choice(",;\t |"), rng.randint(1, 9)
    pieces = PIECES + [separator] * rng.randint(0, 20)
    rows = ["".join(rng.choices(pieces, k=rng.randint(0, 25))) for _ in range(rng.randint(1, 6))]
    parts = np.array(rng.choices([grids.WHOLE_CELL, 0, 1, 10**6], k=len(rows)))
    codes, tokens, counts, widths = grids.factorize(rows, separator, width, parts)
    tokens, seen = tokens.to_list(), Counter()
    for i, row in enumerate(rows):
        cells = plain_cells(row, separator, parts[i])
        found = codes[i, : len(cells)].tolist()
        assert [tokens[code] for code in found] == [cell.strip() for cell in cells[:width]], row
        assert widths[i] == max([min(len(cells), width), *(k for k, cell in enumerate(cells, 1) if cell)]), row
        seen.update(found)
    assert seen == dict(enumerate(counts.tolist()))


def samples():
    """BCF is unpacked, so that an edit reaches its records."""
    population = formats.Population.random(4, 6, 4)
    ((_, vcf),) = formats.vcf(population)
    ((_, bcf),) = formats.bcf(population)
    return [
        *(("genotypes", write(population), {}) for write in formats.WRITERS),
        ("genotypes", [("a.bcf", gzip.decompress(bcf))], {}),
        (
            "genotypes",
            [("a.vcf", vcf.replace(b"DP", b"DS").replace(b":12", b":1").replace(b":7", b":0"))],
            {"vcf_field": "DS"},
        ),
        ("genotypes", [("a.txt", b"7 0.252.005.00\n8 1.500.001.00\n9 1.000.001.00\n")], {}),
        ("kinship", [("a.csv", b'id,A,B,"C"\nA,1,0.5,0\nB,0.5,1,0\n"C",0,0,1\n')], {}),
    ]


def fuzz_a_reader(rng, upload, sample):
    kind, files, options = sample[0], list(sample[1]), sample[2]
    which = rng.choice([0, rng.randrange(len(files))])
    name, content = files[which]
    for _ in range(rng.randint(1, 3)):
        i, inserted = rng.randrange(len(content) + 1), rng.choice(BYTES)
        content = content[:i] + inserted + content[i + rng.choice([0, 1, len(inserted), 20]) :]
    files[which] = name, content
    with suppress(InputError):
        data = upload(kind, *files, **options).data
        assert kind == "kinship" or not ((data.calls > data.ploidy) & (data.calls != 255)).any()


def main(rounds, first_seed=0):
    prove_that_indices_are_checked()
    uploads = samples()
    for seed in range(first_seed, first_seed + rounds):
        print(seed, end="\r", flush=True)
        rng = random.Random(seed)
        for _ in range(20):
            fuzz_the_tokeniser(rng)
        with TemporaryDirectory() as folder:
            fuzz_a_reader(rng, Uploader(Path(folder)), uploads[seed % len(uploads)])
    print(f"{rounds} rounds passed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
