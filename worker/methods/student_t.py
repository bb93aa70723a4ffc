"""`t_gblup`: GBLUP that discounts outlying records."""

from pydantic import Field

from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.student_t import StudentT
from kinfold.worker.methods.recipe import Recipe
from kinfold.worker.methods.terms import TermsSpec


class StudentTFields(TermsSpec):
    df: float = Field(default=4, gt=2, le=1000)
    """For `t_gblup`: the degrees of freedom of the residuals. The lower, the more that outliers are discounted."""


def build(model: StudentTFields, variances: VarianceRule) -> StudentT:
    return StudentT(variances, model.df)


STUDENT_T = Recipe(StudentTFields, build)
