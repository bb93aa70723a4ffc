"""Times the reading of a pedigree into its stored form, with its quality table.

usage: python benchmarks/pedigree_reading.py [--rows 1000000]

There are 20 generations, with a sire for each hundred animals. The rows are shuffled, and a tenth of the founders have
none.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kinfold.core.base.workspace import Workspace
from kinfold.worker.analysis import Context
from kinfold.worker.datasets.run import DATASET, DatasetSpec

GENERATIONS = 20


def write_pedigree(path: Path, rows: int) -> None:
    rng, size = np.random.default_rng(0), rows // GENERATIONS
    animals = rng.permutation(rows)
    animals = animals[(animals >= size) | (animals % 10 > 0)]
    previous_generation = (animals // size - 1) * size
    sires = previous_generation + rng.integers(0, size // 100, len(animals))
    dams = previous_generation + rng.integers(size // 100, size, len(animals))
    with path.open("w") as file:
        file.write("id,sire,dam\n")
        for row in np.column_stack([animals, sires, dams]).tolist():
            file.write(",".join(f"HOL{number:09}" if number >= 0 else "0" for number in row) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_pedigree(path := folder / "pedigree.csv", rows)
        wall, cpu = time.perf_counter(), time.process_time()
        DATASET.run(DatasetSpec(kind="pedigree"), Context({}, Path, Workspace(), folder, folder, [path]))
        print(f"{rows:,} rows: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()
