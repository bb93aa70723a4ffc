"""Holds the estimate of a dataset's memory against the peak that reading it reaches, on files of many shapes.

usage: python -m benchmarks.reading_memory [CASE ...]

Each is read in a new process. The peak is its resident memory, less the sources that it maps when it combines them.
"""

import gzip
import json
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import xlsxwriter

from benchmarks.reading import rows_of_calls, write_bed, write_csv, write_vcf

Writer = Callable[[Path], list[Path]]


def saved(path: Path, rows: Iterable[Sequence[object]], separator: str = ",") -> list[Path]:
    with path.open("w") as file:
        file.writelines(separator.join(map(str, row)) + "\n" for row in rows)
    return [path]


def gzipped(write: Writer) -> Writer:
    def packed(folder: Path) -> list[Path]:
        (path,) = write(folder)
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
        return [path]

    return packed


def zipped(write: Writer) -> Writer:
    def packed(folder: Path) -> list[Path]:
        with zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in write(folder):
                archive.write(path, path.name)
        return [folder / "all.zip"]

    return packed


def plots(records: int, traits: int) -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    yield ["id", "trial", "plot", *(f"y{k}" for k in range(traits))]
    for i in range(records):
        yield [f"L{i % 5000}", f"T{i // 5000}", i, *rng.normal(50, 5, traits).round(2).tolist()]


def long_plots(folder: Path) -> list[Path]:
    rows = ([f"L{i // 10 % 5000}", i // 10, f"y{i % 10}", i * 7919 % 1000 / 10] for i in range(500_000))
    return saved(folder / "long.csv", [["id", "plot", "trait", "value"], *rows])


def workbook(folder: Path) -> list[Path]:
    with xlsxwriter.Workbook(path := folder / "plots.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate(plots(40_000, 20)):
            sheet.write_row(i, 0, row)
    return [path]


def records(folder: Path) -> list[Path]:
    header, *rows = plots(200_000, 5)
    (path := folder / "records.json").write_text(json.dumps([dict(zip(header, row, strict=True)) for row in rows]))
    return [path]


def pedigree(folder: Path) -> list[Path]:
    parents = (np.random.default_rng(0).random((500_000, 2)) * np.arange(500_000)[:, None] / 2).astype(int).tolist()
    rows = ([f"NLD{i:09}", *(f"NLD{k:09}" if k > 50 else 0 for k in pair)] for i, pair in enumerate(parents))
    return saved(folder / "pedigree.csv", [["id", "sire", "dam"], *rows])


def relationships(n: int) -> np.ndarray[Any, Any]:
    """Of low rank and rounded, so that it needs the repair, which takes the most memory."""
    Z = np.random.default_rng(0).normal(size=(n, 200))
    return (Z @ Z.T / 200).round(4)


def kinship(folder: Path) -> list[Path]:
    return saved(folder / "kinship.csv", ([f"L{i}", *row] for i, row in enumerate(relationships(2500).tolist())))


def gcta(folder: Path) -> list[Path]:
    relationships(2500)[np.tril_indices(2500)].astype(np.float32).tofile(folder / "a.grm.bin")
    return [folder / "a.grm.bin", *saved(folder / "a.grm.id", (["f", f"L{i}"] for i in range(2500)), "\t")]


def fractions(folder: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    rows = ([f"L{i}", *rng.uniform(0, 2, 10_000).round(3).tolist()] for i in range(2000))
    return saved(folder / "dosages.csv", [["id", *(f"m{j}" for j in range(10_000))], *rows])


def blupf90(folder: Path) -> list[Path]:
    strings = rows_of_calls(3000, 50_000, lambda calls: np.frombuffer(b"0125", np.uint8)[calls].tobytes())
    return saved(folder / "snp.txt", ([i, row.decode()] for i, row in enumerate(strings)), " ")


def final_report(folder: Path) -> list[Path]:
    header = [["[Header]"], ["Num SNPs", 50_000], ["[Data]"], ["SNP Name", "Sample ID", "Allele1 - AB", "Allele2 - AB"]]
    rows = ([f"m{j}", f"L{i}", "AB"[i * j % 3 > 1], "AB"[(i + j) % 2]] for i in range(40) for j in range(50_000))
    return saved(folder / "report.txt", [*header, *rows], "\t")


def bcf(folder: Path) -> list[Path]:
    from cyvcf2 import VCF, Writer

    reader = VCF(str(write_vcf(folder, 100, 200_000)[0]))
    writer = Writer(str(folder / "calls.bcf"), reader, "wb")
    for record in reader:
        writer.write_record(record)
    writer.close()
    return [folder / "calls.bcf"]


def replies(folder: Path, results: Iterable[dict[str, object]]) -> list[Path]:
    pages = ((folder / f"{k}.json", json.dumps({"metadata": {}, "result": each})) for k, each in enumerate(results))
    return [path for path, content in pages if path.write_text(content)]


def brapi_units(folder: Path) -> list[Path]:
    def unit(i: int) -> dict[str, object]:
        named = {"observationUnitDbId": i, "germplasmDbId": i % 5000, "germplasmName": f"L{i % 5000}"}
        values = [
            {"observationDbId": f"{i}-{k}", "observationVariableName": f"y{k}", "value": i % 97} for k in range(8)
        ]
        return named | {"observations": [named | value for value in values]}

    return replies(folder, ({"data": [unit(500 * page + i) for i in range(500)]} for page in range(60)))


def brapi_matrix(folder: Path, pages: int) -> list[Path]:
    rng, step, columns = np.random.default_rng(0), 8000 // pages, [f"c{i}" for i in range(1000)]

    def page(start: int) -> dict[str, object]:
        calls = np.array(["0/0", "0/1", "1/1"])[rng.integers(3, size=(step, 1000))].tolist()
        variants = [f"m{j}" for j in range(start, start + step)]
        return {"callSetDbIds": columns, "variantDbIds": variants, "dataMatrices": [{"dataMatrix": calls}]}

    call_sets: dict[str, object] = {"data": [{"callSetDbId": name, "callSetName": name} for name in columns]}
    return replies(folder, [*map(page, range(0, 8000, step)), call_sets])


def brapi_calls(folder: Path) -> list[Path]:
    def call(i: int, j: int) -> dict[str, object]:
        return {"callSetDbId": i, "callSetName": f"L{i}", "variantDbId": j, "genotypeValue": f"0/{i * j % 2}"}

    return replies(folder, ({"data": [call(i, j) for j in range(2000)]} for i in range(250)))


CASES: dict[str, tuple[str, Writer]] = {
    "small": ("genotypes", lambda folder: write_csv(folder, 200, 1000)),
    "csv": ("genotypes", lambda folder: write_csv(folder, 2000, 50_000)),
    "wide_csv_gz": ("genotypes", gzipped(lambda folder: write_csv(folder, 50, 600_000))),
    "fractions": ("genotypes", fractions),
    "vcf_gz": ("genotypes", lambda folder: write_vcf(folder, 2000, 20_000)),
    "long_vcf_gz": ("genotypes", lambda folder: write_vcf(folder, 30, 600_000)),
    "bcf": ("genotypes", bcf),
    "bed_zip": ("genotypes", zipped(lambda folder: write_bed(folder, 200, 800_000))),
    "blupf90": ("genotypes", blupf90),
    "final_report_gz": ("genotypes", gzipped(final_report)),
    "brapi_pages": ("genotypes", lambda folder: brapi_matrix(folder, 40)),
    "brapi_one_page": ("genotypes", lambda folder: brapi_matrix(folder, 1)),
    "brapi_calls": ("genotypes", brapi_calls),
    "plots": ("phenotypes", lambda folder: saved(folder / "plots.csv", plots(700_000, 3))),
    "wide_plots_gz": ("phenotypes", gzipped(lambda folder: saved(folder / "plots.csv", plots(20_000, 300)))),
    "long_plots": ("phenotypes", long_plots),
    "workbook": ("phenotypes", workbook),
    "records": ("phenotypes", records),
    "brapi_units_zip": ("phenotypes", zipped(brapi_units)),
    "pedigree_gz": ("pedigree", gzipped(pedigree)),
    "kinship_gz": ("kinship", gzipped(kinship)),
    "gcta": ("kinship", gcta),
}
COMBINED = ("bed_zip", "plots", "pedigree_gz")


def measure(kind: str, files: list[Path], folder: Path, source: Any = None) -> tuple[str, Any]:
    """A row of figures, and the dataset as an input. With a `source`, it is combined with itself."""
    from kinfold.core.base.workspace import Workspace
    from kinfold.worker.analysis import Context, Input, Result
    from kinfold.worker.datasets.run import DATASET, DatasetSpec, assess_uploads, warm_up
    from kinfold.worker.runtime.results import write_tables

    warm_up()
    inputs = dict.fromkeys(["ds_a", "ds_b"], source) if source else {}
    twice = {"genotypes": {"duplicates": "first"}, "phenotypes": {"on_conflict": "keep"}} if source else {}
    spec = DatasetSpec.model_validate({"kind": kind, "sources": list(inputs), "options": twice.get(kind, {})})
    start = time.process_time()
    estimate = (DATASET.assess(spec, inputs) if source else assess_uploads(spec, files)).memory / 2**20
    seconds = time.process_time() - start
    output = Path(mkdtemp(dir=folder))
    result = DATASET.run(spec, Context(inputs, lambda _: Path(source.id), Workspace(), output, output, files))
    assert isinstance(result, Result) and result.description
    (output / "tables").mkdir()
    write_tables(result.tables, output)
    mapped = 2 * sum(path.stat().st_size for path in Path(source.id).glob("*.bin")) if source else 0
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024 - mapped / 2**20
    figures = f"{estimate:.0f} | {peak:.0f} | {estimate / peak:.2f} | {seconds:.2f}"
    return figures, Input(str(output), kind, {}, result.description.model_dump())


def report(case: str, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        figures, dataset = process.submit(measure, *arguments).result()
    print(f"| {case} | {figures} |", flush=True)
    return dataset


def main() -> None:
    print("| case | estimate, MiB | peak, MiB | ratio | CPU seconds to estimate |\n|---|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        kind, write = CASES[case]
        with TemporaryDirectory() as name:
            dataset = report(case, kind, write(Path(name)), Path(name))
            if case in COMBINED:
                report(f"{case}, combined", kind, [], Path(name), dataset)


if __name__ == "__main__":
    main()
