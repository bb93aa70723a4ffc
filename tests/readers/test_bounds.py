"""The compiled loops index without checks, so they are fuzzed in a build that has them."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

from cyvcf2 import VCF, Writer


def fuzzed(rounds, **environment):
    plain = {name: value for name, value in os.environ.items() if name != "NUMBA_BOUNDSCHECK"}
    command = [sys.executable, "-m", "tests.readers.fuzzing", str(rounds)]
    return subprocess.run(
        command, env=plain | environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )


def test_no_text_leads_a_compiled_loop_out_of_bounds(tmp_path):
    run = fuzzed(140, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert run.stdout.endswith("140 rounds passed\n"), f"Seed {run.stdout.split()[-1:]}: {run.stderr[-3000:]}"


def test_the_fuzzing_refuses_a_build_without_checks():
    assert "does not check its indices" in fuzzed(1).stderr


def test_a_line_end_inside_a_bcf_record_starts_no_row(upload, tmp_path):
    keys = "".join(f'##FORMAT=<ID={key},Number=1,Type=String,Description="">\n' for key in ("GT", "XS"))
    table = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT x y\n1 5 m A G . . . GT:XS 0/1:a@@@b 1/1:c\n"
    (tmp_path / "a.vcf").write_text(f"##fileformat=VCFv4.2\n##contig=<ID=1>\n{keys}" + table.replace(" ", "\t"))
    reader = VCF(str(tmp_path / "a.vcf"))
    writer = Writer(str(tmp_path / "a.bcf"), reader, "wb")
    writer.write_record(next(reader))
    writer.close()
    content = gzip.decompress((tmp_path / "a.bcf").read_bytes()).replace(b"@@@", b"\n\n\n")
    assert upload("genotypes", content).dosages == [[1], [2]]
