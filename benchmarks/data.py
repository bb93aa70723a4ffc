"""The simulated populations and the public data that are measured on."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from kinfold.service.client import Client

Data = dict[str, str]
HERD_MODEL = {"relationship": "pedigree", "factors": ["group", "sex"], "random": ["litter"]}


@dataclass(frozen=True)
class Population:
    """PLINK files, and ten traits t1 to t10 of heritability 0.5. The .fam holds t1 too."""

    prefix: Path

    @property
    def genotypes(self) -> list[Path]:
        return [Path(f"{self.prefix}.{suffix}") for suffix in ("bed", "bim", "fam")]

    @property
    def phenotypes(self) -> Path:
        return Path(f"{self.prefix}.pheno.tsv")

    def upload(self, client: Client) -> Data:
        genotypes, phenotypes = (
            client.upload("genotypes", *self.genotypes),
            client.upload("phenotypes", self.phenotypes),
        )
        return {"genotypes": genotypes.id, "phenotypes": phenotypes.id}


@dataclass(frozen=True)
class Setting:
    """Populations are kept in `folder` between runs. `runs` is how many of JanusX's ten validations are really run."""

    folder: Path
    runs: int

    @property
    def shared(self) -> Path:
        return Path(os.environ["KINFOLD_SHARED_DIR"]).resolve()

    def population(self, individuals: int = 5000, markers: int = 50_000, seed: int = 1) -> Population:
        population = Population(self.folder / f"n{individuals}-p{markers}-s{seed}")
        if not population.phenotypes.exists():
            arguments = [self.shared / "simulate_population.py", population.prefix, individuals, markers, seed]
            subprocess.run([sys.executable, *map(str, arguments)], check=True)
        return population

    def herd(self, animals: int) -> dict[str, Path]:
        """Ten generations in litters and groups, with the traits `gain` and `fat`."""
        prefix = self.folder / f"herd{animals}"
        files = {"pedigree": Path(f"{prefix}.pedigree.csv"), "phenotypes": Path(f"{prefix}.records.csv")}
        if not files["phenotypes"].exists():
            arguments = [self.shared / "simulate_herd.py", prefix, animals, 500, 1000]
            subprocess.run([sys.executable, *map(str, arguments)], check=True)
        return files

    def wheat(self, client: Client, phenotypes: Path | None = None) -> Data:
        genotypes = client.upload("genotypes", self.shared / "data/wheat/markers.csv", options={"ploidy": 1})
        records = client.upload("phenotypes", phenotypes or self.shared / "data/wheat/yield.csv")
        return {"genotypes": genotypes.id, "phenotypes": records.id}
