"""The usual names of columns, most telling first. They are compared without case, spaces or punctuation."""

import re
from collections.abc import Iterable, Sequence

INDIVIDUAL = (
    *("germplasmname", "accessionname", "iid", "taxa", "taxon", "id", "gid", "genotypeid", "lineid", "animalid"),
    *("individualid", "sampleid", "subjectid", "genotypename", "linename", "samplename", "subjectname", "progenyname"),
    *("genotype", "geno", "germplasm", "accession", "individual", "ind", "animal", "progeny", "offspring", "clone"),
    *("line", "strain", "variety", "cultivar", "hybrid", "sample", "name"),
)
PERHAPS_INDIVIDUAL = (
    *("designation", "entryname", "varietyname", "cultivarname", "hybridname", "clonename", "strainname", "genname"),
    *("germplasmid", "accessionid", "varietyid", "hybridid", "cloneid", "strainid", "treeid", "plantid", "cowid"),
    *("genotypes", "lines", "varieties", "inbred", "animalno", "animalnumber", "tag", "tagid", "tagno", "eartag"),
    *("gen", "entry", "entryid", "entrycode", "entryno", "entrynumber", "lineno", "accessionno", "accessionnumber"),
    "entries",
)
"""Less telling than `INDIVIDUAL`: `gen` can be a generation, and `entry` a number that holds for one trial."""
MARKER = (
    *("marker", "markers", "markername", "markerid", "snp", "snps", "snpname", "snpid", "customersnpid", "rs", "rsid"),
    *("locus", "loci", "variant", "variantid", "probesetid"),
)
CHROMOSOME = ("chromosome", "chrom", "chr", "chrid", "linkagegroup", "lg", "contig", "scaffold")
CENTIMORGANS = ("cm", "positioncm", "poscm", "centimorgans", "centimorgan")
POSITION = ("position", "pos", "bp", "positionbp", "posbp", "basepair", "mapinfo", *CENTIMORGANS, "mb")
SEX = ("sex", "gender", "sexcode", "animalsex", "sexe", "sexo", "sesso", "geschlecht", "geslacht")
ALLELE_PAIRS = (
    ("effectallele", "otherallele"),
    ("counted", "alt"),
    ("alt", "ref"),
    ("alternate", "reference"),
    ("yallele", "xallele"),
)
"""The counted allele, and the other."""
ROW_NUMBER = ("", "x", "1", "unnamed0", "index", "row", "rownames", "no", "nr", "obs", "sno", "srno", "slno")
"""What R, pandas, SAS and people call a first column that only numbers the rows."""


def folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def find_all(names: Sequence[str], usual: Iterable[str]) -> list[int]:
    """The positions of the columns with a usual name, the most telling first."""
    positions = {folded(name): i for i, name in reversed(list(enumerate(names)))}
    return [positions[name] for name in usual if name in positions]


def find(names: Sequence[str], usual: Iterable[str]) -> int | None:
    return next(iter(find_all(names, usual)), None)


def find_name(names: Sequence[str], usual: Iterable[str]) -> str | None:
    return next((names[i] for i in find_all(names, usual)), None)


def numbers_the_rows(name: str, cells: Sequence[str | None]) -> bool:
    """A column without a name is called after its place."""
    return folded(name.removeprefix("column_")) in ROW_NUMBER and counts_up(cells)


def counts_up(cells: Sequence[str | None]) -> bool:
    return any(all(cell == str(i) for i, cell in enumerate(cells, start)) for start in (0, 1))
