"""Times the reading of genotypes into their stored form, with their quality tables.

usage: python benchmarks/reading.py [--individuals 5000] [--markers 50000] [--growth 10] [--formats csv vcf bed]

Each file is read in a new process, so that its peak memory is its own. `--growth` repeats each with that many times
the markers; at the default size this needs about 10 GB of disk. A gzipped VCF of the first size is also timed
in a bare cyvcf2 loop.
"""

import argparse
import gzip
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from kinfold.core.base.arrays import Array

MISSING = 3
DISTINCT_ROWS = 200
"""Rows are drawn from a pool, which is quick to write. A reader keeps nothing of one row for the next."""


def rows_of_calls(count: int, width: int, spell: Callable[[Array], bytes]) -> Iterator[bytes]:
    """Dosages, of which 1% are `MISSING`."""
    rng = np.random.default_rng(1)
    frequencies = rng.uniform(0.05, 0.95, DISTINCT_ROWS)
    pool = [spell(np.where(rng.random(width) < 0.01, MISSING, rng.binomial(2, p, width))) for p in frequencies]
    return (pool[i % DISTINCT_ROWS] for i in range(count))


def write_csv(folder: Path, n: int, p: int) -> list[Path]:
    words = np.array([b"0", b"1", b"2", b"NA"])
    with (path := folder / "calls.csv").open("wb") as file:
        file.write(",".join(["id", *(f"m{j}" for j in range(p))]).encode() + b"\n")
        for i, row in enumerate(rows_of_calls(n, p, lambda calls: b",".join(words[calls].tolist()))):
            file.write(b"L%d,%s\n" % (i, row))
    return [path]


def write_vcf(folder: Path, n: int, p: int) -> list[Path]:
    words = np.array([b"0/0", b"0/1", b"1/1", b"./."])
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *(f"L{i}" for i in range(n))]
    with gzip.open(path := folder / "calls.vcf.gz", "wb", compresslevel=1) as file:
        file.write(b'##fileformat=VCFv4.2\n##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n')
        file.write("\t".join(columns).encode() + b"\n")
        for j, row in enumerate(rows_of_calls(p, n, lambda calls: b"\t".join(words[calls].tolist()))):
            file.write(b"1\t%d\tm%d\tA\tG\t.\tPASS\t.\tGT\t%s\n" % (j + 1, j, row))
    return [path]


def write_bed(folder: Path, n: int, p: int) -> list[Path]:
    def packed(calls: Array) -> bytes:
        bits = np.pad(np.array([3, 2, 0, 1])[calls], (0, -n % 4)).reshape(-1, 4)
        return bytes((bits @ [1, 4, 16, 64]).astype(np.uint8))

    bed, bim, fam = (folder / f"calls.{suffix}" for suffix in ("bed", "bim", "fam"))
    with bed.open("wb") as file:
        file.writelines([b"\x6c\x1b\x01", *rows_of_calls(p, n, packed)])
    bim.write_text("".join(f"1\tm{j}\t0\t{j + 1}\tG\tA\n" for j in range(p)))
    fam.write_text("".join(f"L{i} L{i} 0 0 0 -9\n" for i in range(n)))
    return [bed, bim, fam]


WRITERS = {"csv": write_csv, "vcf": write_vcf, "bed": write_bed}


def kinfold_reader(files: list[Path]) -> Callable[[], int]:
    from kinfold.core.base.workspace import Workspace
    from kinfold.worker.analysis import Context, Result
    from kinfold.worker.datasets.run import DATASET, DatasetSpec, warm_up

    def read() -> int:
        output = Path(mkdtemp(dir=files[0].parent))
        result = DATASET.run(DatasetSpec(kind="genotypes"), Context({}, Path, Workspace(), output, output, files))
        assert isinstance(result, Result)
        return len(result.tables["markers"])

    warm_up()
    return read


def cyvcf2_reader(files: list[Path]) -> Callable[[], int]:
    from cyvcf2 import VCF

    return lambda: sum(len(record.gt_types) > 0 for record in VCF(str(files[0]), gts012=True))


def measure(prepare: Callable[[list[Path]], Callable[[], int]], files: list[Path]) -> tuple[int, float, float, float]:
    """Markers read, seconds, CPU seconds and peak MB. Imports are not timed: a worker has done them."""
    read = prepare(files)
    wall, cpu = time.perf_counter(), time.process_time()
    markers = read()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # Unlike getrusage, this peak does not start from that of the parent process.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return markers, wall, cpu, int(peak) / 1024


def report(layout: str, n: int, p: int, with_peer: bool) -> None:
    readers = {"Kinfold": kinfold_reader} | ({"cyvcf2 loop": cyvcf2_reader} if with_peer else {})
    with TemporaryDirectory() as folder:
        files = WRITERS[layout](Path(folder), n, p)
        for name, prepare in readers.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                markers, wall, cpu, peak = process.submit(measure, prepare, files).result()
            assert markers == p, f"{name} read {markers} of {p} markers"
            print(f"| {layout} | {n:,} × {p:,} | {name} | {wall:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--individuals", type=int, default=5000)
    parser.add_argument("--markers", type=int, default=50_000)
    parser.add_argument("--growth", type=int, default=10)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    print("| file | size | reader | seconds | CPU seconds | peak MB |\n|---|---|---|---|---|---|")
    for layout in arguments.formats:
        for markers in sorted({arguments.markers, arguments.markers * arguments.growth}):
            report(layout, arguments.individuals, markers, layout == "vcf" and markers == arguments.markers)


if __name__ == "__main__":
    main()
