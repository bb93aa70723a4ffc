"""One population, written in every format. Each writer gives a list of (name, content) and the options it needs."""

import gzip
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pgenlib
import xlsxwriter
from bed_reader import to_bed
from cyvcf2 import VCF, Writer

IUPAC = {"AG": "R", "CT": "Y", "CG": "S", "AT": "W", "GT": "K", "AC": "M"}


@dataclass(frozen=True)
class Population:
    """`dosages` (individuals, markers) count ALT, and are -1 where missing."""

    ids: list[str]
    markers: list[str]
    chromosomes: list[str]
    positions: list[int]
    ref: list[str]
    alt: list[str]
    dosages: np.ndarray

    @classmethod
    def random(cls, seed, n=23, p=14):
        rng = np.random.default_rng(seed)
        dosages = np.where(rng.random((n, p)) < 0.06, -1, rng.binomial(2, rng.uniform(0.25, 0.75, p), (n, p)))
        dosages[:3] = rng.permuted(np.tile([[0], [1], [2]], p), axis=0)
        ids = [["0{}7", "33-{}", "L_{}_b", "W{}/PHK76", "1002.25{}"][i % 5].format(i) for i in rng.permutation(n)]
        ref, alt = zip(*(rng.choice(list("ACGT"), 2, replace=False).tolist() for _ in range(p)), strict=True)
        places = [str(c) for c in rng.choice(["1", "2", "24", "X"], p)], (1 + rng.choice(10**8, p)).tolist()
        return cls(ids, [f"snp_{j}.1" for j in range(p)], *places, list(ref), list(alt), dosages)

    def spelled(self, spell):
        """(individuals, markers) of text. `spell(ref, alt)` lists the dosages 0, 1 and 2, and then a missing call."""
        return np.array(
            [np.array(spell(r, a))[d] for r, a, d in zip(self.ref, self.alt, self.dosages.T, strict=True)]
        ).T

    def by_marker(self, *columns, spell):
        return [[*leading, *calls] for *leading, calls in zip(*columns, self.spelled(spell).T, strict=True)]

    def by_individual(self, leading, spell):
        return [[*leading(name), *calls] for name, calls in zip(self.ids, self.spelled(spell), strict=True)]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows).encode()


def workbook(**sheets):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return file.getvalue()


def zipped(*files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def numbers(*words):
    return lambda ref, alt: words or ("0", "1", "2", "NA")


def pairs(between, missing):
    return lambda r, a: (r + between + r, a + between + r, a + between + a, missing)


def marker_map(s):
    rows = sorted(zip(s.markers, s.chromosomes, s.positions, s.ref, s.alt, strict=True), key=lambda row: row[2])
    return "map.csv", text([["marker", "chr", "pos", "ref", "alt"], *rows])


def plain_map(s):
    return "calls.map", text(zip(s.markers, s.chromosomes, s.positions, strict=True), "\t")


def dosage_rows(s, spell=None):
    return [["id", *s.markers], *s.by_individual(lambda name: [name], spell or numbers())]


def dosage(s):
    return [("calls.csv", text(dosage_rows(s))), marker_map(s)]


def dosage_by_marker(s):
    rows = s.by_marker(s.markers, s.chromosomes, s.positions, s.ref, s.alt, spell=numbers("0,0", "1,0", "2,0", ""))
    content = text([["SNP", "Chrom", "Position", "REF", "ALT", *s.ids], *rows], ";", "\r\n")
    return [("calls.csv.gz", gzip.compress(content, mtime=0))]


def centered_from_r(s):
    rows = s.by_individual(lambda name: [f'"{name}"'], numbers("-1", "0", "1", "NA"))
    return [marker_map(s), ("calls.txt", text([[f'"{name}"' for name in s.markers], *rows], " "))]


def dosage_workbook(s):
    rows = [[name, *(None if x < 0 else x for x in row)] for name, row in zip(s.ids, s.dosages.tolist(), strict=True)]
    return [("calls.xlsx", workbook(calls=[["Chip of 2024"], [], ["Taxa", *s.markers], *rows])), marker_map(s)]


def plink_bed(s):
    with TemporaryDirectory() as folder:
        properties = {"iid": s.ids, "sid": s.markers, "chromosome": s.chromosomes, "bp_position": s.positions}
        values = np.where(s.dosages < 0, np.nan, s.dosages)
        to_bed(Path(folder, "calls.bed"), values, properties | {"allele_1": s.alt, "allele_2": s.ref}, num_threads=1)
        return [(path.name, path.read_bytes()) for path in sorted(Path(folder).iterdir())]


def plink_zip(s):
    return [("calls.zip", zipped(*plink_bed(s), ("__MACOSX/._calls.bed", b"\0\5")))]


def family_columns(name):
    return ["herd", name, 0, 0, 1, -9]


def plink_map(s):
    return "calls.map", text(zip(s.chromosomes, s.markers, [0] * len(s.markers), s.positions, strict=True), "\t")


def plink_ped(s):
    return [("calls.ped", text(s.by_individual(family_columns, pairs(" ", "0 0")), "\t")), plink_map(s)]


def plink_raw(s):
    header = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *map("{}_{}".format, s.markers, s.alt)]
    return [("calls.raw", text([header, *s.by_individual(family_columns, numbers())], " ")), plink_map(s)]


def plink_compound(s):
    return [("calls.ped", text(s.by_individual(family_columns, pairs("", "00")), " ")), plink_map(s)]


def plink_tped(s):
    rows = s.by_marker(s.chromosomes, s.markers, [0] * len(s.markers), s.positions, spell=pairs(" ", "0 0"))
    return [("calls.tped", text(rows, " ")), ("calls.tfam", text(map(family_columns, s.ids), " "))]


def plink_traw(s):
    header = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT", *(f"0_{name}" for name in s.ids)]
    leading = s.chromosomes, s.markers, [0] * len(s.markers), s.positions, s.ref, s.alt
    return [("calls.traw", text([header, *s.by_marker(*leading, spell=numbers("2", "1", "0", "NA"))], "\t"))]


def plink_pgen(s):
    with TemporaryDirectory() as folder:
        path = Path(folder, "calls.pgen")
        with pgenlib.PgenWriter(bytes(path), len(s.ids), len(s.markers), False, dosage_present=True) as writer:
            writer.append_dosages_batch(np.ascontiguousarray(np.where(s.dosages < 0, -9, s.dosages).T, np.float32))
        variants = zip(s.chromosomes, s.positions, s.markers, s.ref, s.alt, strict=True)
        return [
            ("calls.pgen", path.read_bytes()),
            ("calls.pvar", text([["##source=a test"], ["#CHROM", "POS", "ID", "REF", "ALT"], *variants], "\t")),
            ("calls.psam", text([["#IID", "SEX"], *([name, "NA"] for name in s.ids)], "\t")),
        ]


def bimbam(s):
    return [
        ("calls.geno", text(s.by_marker(s.markers, s.alt, s.ref, spell=numbers()), ", ")),
        ("ids.txt", text([name] for name in s.ids)),
        ("calls.anno", text(zip(s.markers, s.positions, s.chromosomes, strict=True), ", ")),
    ]


def vcf(s):
    fixed = [[value] * len(s.markers) for value in (".", "PASS", ".", "GT:DP")]
    calls = numbers("0/0:7", "1|0:12", "1/1:.", "./.")
    rows = s.by_marker(s.chromosomes, s.positions, s.markers, s.ref, s.alt, *fixed, spell=calls)
    meta = ["fileformat=VCFv4.2", *(f"contig=<ID={name}>" for name in sorted(set(s.chromosomes)))]
    meta += [
        f'FORMAT=<ID={key},Number=1,Type={kind},Description="">' for key, kind in [("GT", "String"), ("DP", "Integer")]
    ]
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *s.ids]
    return [("calls.vcf", text([*([f"##{line}"] for line in meta), header, *rows], "\t"))]


def through_htslib(s, name, mode):
    with TemporaryDirectory() as folder:
        Path(folder, "plain.vcf").write_bytes(vcf(s)[0][1])
        reader = VCF(f"{folder}/plain.vcf")
        writer = Writer(f"{folder}/{name}", reader, mode)
        for record in reader:
            writer.write_record(record)
        writer.close()
        return [(name, Path(folder, name).read_bytes())]


def bcf(s):
    return through_htslib(s, "calls.bcf", "wb")


def bgzipped_vcf(s):
    return through_htslib(s, "calls.vcf.gz", "wz")


def hapmap(s, spell=None):
    header = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode"
    listed, unused = map("{}/{}".format, s.ref, s.alt), [["NA"] * len(s.markers)] * 7
    rows = s.by_marker(s.markers, listed, s.chromosomes, s.positions, *unused, spell=spell or pairs("", "NN"))
    return [("calls.hmp.txt", text([[*header.split(), *s.ids], *rows], "\t"))]


def hapmap_iupac(s):
    return hapmap(s, lambda r, a: (r, IUPAC["".join(sorted(r + a))], a, "N"))


def flapjack(s):
    rows = s.by_individual(lambda name: [name], lambda r, a: (r, f"{r}/{a}", a, "-"))
    return [("calls.dat", text([["# fjFile = GENOTYPE"], ["", *s.markers], *rows], "\t")), plain_map(s)]


def kasp_grid(s):
    return [("grid.csv", text(dosage_rows(s, pairs(":", "Uncallable")))), marker_map(s)]


def illumina(s):
    calls = s.spelled(pairs("\t", "-\t-"))
    rows = [[marker, name, calls[i, j], 0.9] for i, name in enumerate(s.ids) for j, marker in enumerate(s.markers)]
    header = ["SNP Name", "Sample ID", "Allele1 - Top", "Allele2 - Top", "GC Score"]
    return [
        ("report.txt", text([["[Header]"], ["GSGT Version", "2.0"], ["[Data]"], header, *rows], "\t")),
        plain_map(s),
    ]


def dart_rows(s, *kinds):
    """Each kind of row is the ending of its id, whether it names the SNP, and its scores."""
    header = ["AlleleID", "SNP", "Chrom_v1", "ChromPosSnp_v1", "RepAvg", *s.ids]
    rows = []
    for ending, named, scores in kinds:
        snps = [f"9:{r}>{a}" * named for r, a in zip(s.ref, s.alt, strict=True)]
        names = [name + ending for name in s.markers]
        rows.append(s.by_marker(names, snps, s.chromosomes, s.positions, [1] * len(names), spell=numbers(*scores)))
    stars = ["*"] * 5 + ["plate"] * len(s.ids)
    return [("report.csv", text([stars, stars, header, *(row for pair in zip(*rows, strict=True) for row in pair)]))]


def dart_one_row(s):
    return dart_rows(s, ("", True, "021-"))


def dart_two_row(s):
    return dart_rows(s, ("|F|0--9", False, "110-"), ("", True, "011-"))


def blupf90(s):
    rows = [[name.rjust(12), "".join(calls)] for name, *calls in s.by_individual(lambda name: [name], numbers(*"0125"))]
    listed = zip(s.markers, s.chromosomes, s.positions, s.ref, s.alt, strict=True)
    return [("snp.txt", text(rows, " ")), ("map.txt", text([["SNP_ID", "CHR", "POS", "REF", "ALT"], *listed], " "))]


WRITERS = [
    *(dosage, dosage_by_marker, centered_from_r, dosage_workbook, plink_bed, plink_zip, plink_ped, plink_raw),
    *(vcf, bcf, bgzipped_vcf, hapmap, hapmap_iupac, flapjack, kasp_grid, illumina, dart_one_row, dart_two_row, blupf90),
    *(plink_compound, plink_tped, plink_traw, plink_pgen, bimbam),
]
