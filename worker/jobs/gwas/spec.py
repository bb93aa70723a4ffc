"""What a `gwas` job takes, and the summary that it gives."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from kinfold.core.scan.residuals import Test, TestChoice
from kinfold.worker.methods import ModelSpec
from kinfold.worker.methods.terms import Heritability
from kinfold.worker.specs.base import Schema
from kinfold.worker.specs.data import StudySpec


class GwasSpec(StudySpec):
    """A genome-wide association scan: tests each marker for an effect on each trait."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "type": "gwas",
                    "data": {"genotypes": "GENOTYPES_ID", "phenotypes": "PHENOTYPES_ID"},
                    "traits": ["yield"],
                    "model": {"method": "gblup", "factors": ["site"]},
                }
            ]
        }
    )

    type: Literal["gwas"]
    """Names the job type."""
    model: ModelSpec = ModelSpec()
    """What is fitted beside each marker. `gblup`, the default, allows for relatedness; `ols` does not, and finds many
    false hits among related individuals."""
    variance: Literal["null_model", "per_marker"] = "null_model"
    """Whether the heritability is estimated once, without markers, or again with each marker. `per_marker` takes about
    twice as long, and matters only for markers of large effect."""
    leave_one_chromosome_out: bool = False
    """Test each marker with relationships computed from the other chromosomes, which gains power. Needs a map."""
    heritability_grid: list[Heritability] | None = Field(default=None, min_length=1, max_length=50)
    """Repeat the scan at each of these heritabilities, instead of estimating one."""
    test: TestChoice = "auto"
    """How p-values are found. `auto` takes the t test where the residuals are near normal, and otherwise the
    saddlepoint test. On a skewed trait or a rare 0/1 trait, `t` finds many false hits among rare alleles."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The accepted chance of even one false hit for a trait. A marker is `significant` below alpha / markers tested."""
    multi_locus: bool = False
    """Scan again with the leads of the loci as cofactors, until they stay the same. It finds loci that larger ones
    hide. Each round takes as long as a scan."""

    @property
    def grid_size(self) -> int:
        return len(self.heritability_grid) if self.heritability_grid else 1

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        model = self.model
        terms = model.terms
        grid = self.heritability_grid
        per_marker = self.variance == "per_marker"
        given = model.heritability is not None or model.variances is not None
        if not model.recipe.scans:
            raise ValueError("A scan's `model.method` is `ols` or `gblup`: the others predict, and give no tests.")
        if not model.recipe.related and (grid or per_marker):
            raise ValueError("`per_marker` and `heritability_grid` need `gblup`: `ols` has no heritability.")
        if terms.parents:
            raise ValueError(
                "A scan tests the genotypes of the individuals that have the records, and under `parents` those are "
                "hybrids without any. Scan the lines' combining abilities, or upload genotypes of the hybrids."
            )
        if per_marker and (terms.maternal or terms.has_correlated_environments or terms.relationship == "single_step"):
            raise ValueError(
                "`per_marker` estimates one genetic variance among the genotyped, so it does not go with `maternal`, "
                "`single_step`, or a `factor_analytic` or `unstructured` `gxe_covariance`. Use `null_model`."
            )
        if self.leave_one_chromosome_out and set(terms.nonadditive) - {"dominance"}:
            raise ValueError(
                "`epistasis` and `gaussian` effects join all the chromosomes, so none can be left out of them. Remove "
                "them, or `leave_one_chromosome_out`."
            )
        if sum(map(bool, (grid, per_marker, given))) > 1:
            raise ValueError("Choose one of `per_marker`, `heritability_grid`, and a given heritability or variances.")
        if grid and (terms.further_variances or len(set(grid)) < len(grid)):
            raise ValueError("`heritability_grid` needs distinct values, and a model with no further random terms.")
        if per_marker and model.likelihood == "ml":
            raise ValueError("`per_marker` estimates by REML. Remove `likelihood`, or use `null_model`.")
        if self.leave_one_chromosome_out and terms.relationship != "genomic":
            raise ValueError("`leave_one_chromosome_out` needs `gblup` with `genomic` relationships.")
        return self

    @model_validator(mode="after")
    def _can_find_loci(self) -> Self:
        if self.multi_locus and self.model.terms.marker_rule:
            raise ValueError("`multi_locus` and a rule in `fixed_markers` both choose cofactors. Use one of them.")
        if self.heritability_grid and self.leave_one_chromosome_out and self.multi_locus:
            raise ValueError("`multi_locus` goes with `heritability_grid` or `leave_one_chromosome_out`, not both.")
        return self


class GwasSummary(Schema):
    """The scan of one trait, at one heritability if there is a grid."""

    trait: str
    """The trait that was scanned."""
    n: int
    """Records used."""
    excluded_records: int
    """Records left out. The `excluded` table gives the reason for each."""
    individuals: int
    """Genotyped individuals among the records used. In a single step, all the genotyped."""
    markers_tested: int
    """Rows of `associations` for this trait."""
    threshold: float
    """The p-value at or below which a marker is significant: `alpha` divided by `markers_tested`."""
    significant: int
    """Markers that pass the threshold."""
    loci: int | None = None
    """Rows of `loci`: the significant markers that stay so given one another."""
    familywise_error_unadjusted: float
    """The chance of at least one false hit if independent markers were each tested at `alpha` itself."""
    inflation: float
    """The median test statistic over its value when no marker has an effect. Well above 1, suspect false hits."""
    heritability: float | None
    """The genetic share of the variance, from 0 to 1, as estimated or given. Null for `ols`."""
    converged: bool
    """False if the variances did not settle, in which case no marker is called significant."""
    sum_r_squared: float
    """The sum of all markers' `r_squared`. It can pass 1, because neighbouring markers explain the same variance."""
    joint_r_squared: float | None
    """The share of variance, beyond the fixed terms, that the significant markers explain together. Null if none."""
    joint_adjusted_r_squared: float | None
    """`joint_r_squared`, lowered for the number of markers fitted."""
    joint_f: float | None
    """The F statistic of the significant markers together. They were chosen for their effects, so it flatters them."""
    joint_residual_se: float | None
    """The standard deviation of what the joint fit leaves unexplained, in the trait's units."""
    joint_genetic_variance_share: float | None = None
    """The share of the genetic variance that the significant markers explain together. Null if none, and for `ols`."""
    cofactors: int = 0
    """Markers that `multi_locus` or a rule in `fixed_markers` chose. `associations` has the tests that chose them."""
    test: Test = "t"
    """What gave the p-values below 0.05: `saddlepoint` allows for residuals that are not normal."""
    residual_skewness: float | None = None
    """Of the individuals' studentised residuals. From 0.7 in size they are not near normal."""
    residual_excess_kurtosis: float | None = None
    """Of the same residuals. From 2 they are not near normal."""
