"""What every request and every job spec has in common."""

from dataclasses import dataclass
from secrets import randbelow
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema

from kinfold.worker.specs.few_errors import stop_at_first_bad_entry, without_surplus

DatasetKind = Literal["genotypes", "phenotypes", "pedigree", "kinship"]

# PostgreSQL cannot store the character NUL in text or JSON.
Name = Annotated[str, StringConstraints(min_length=1, max_length=300, pattern=r"^[^\x00]*$")]
ALIAS = "[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
AliasName = Annotated[str, StringConstraints(pattern=f"^{ALIAS}$")]
Lifetime = Annotated[int, Field(ge=1, le=10**9)]
MOST_LABELS = 32
Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]


def _meant(id_: str, info: ValidationInfo) -> str:
    """The context of a validation may map each `@name` to the id that it stands for."""
    return str((info.context or {}).get(id_, id_))


ResourceId = Annotated[
    str, StringConstraints(min_length=1, max_length=64, pattern=f"^([A-Za-z0-9_-]+|@{ALIAS})$"), AfterValidator(_meant)
]


def random_seed() -> int:
    return randbelow(2**31)


class Schema(BaseModel):
    """Refuses unknown fields. The docstring under a field is its description in OpenAPI."""

    # A process uses few of the schemas, so each is built when it is first needed.
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _few_unknown_fields(cls, given: Any) -> Any:
        return without_surplus(given, [field.alias or name for name, field in cls.model_fields.items()])

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        stop_at_first_bad_entry(schema)
        return schema


class Message(Schema):
    """A warning or an error."""

    code: str
    """A stable name for the cause, for a program to act on."""
    message: str
    """The cause and what to do about it, for a person to read."""


@dataclass(frozen=True)
class Reference:
    """A dataset or job that a spec names: in which field, and the dataset kinds or job types that the field takes."""

    field: str
    id: str
    types: tuple[str, ...]


class Publication(Schema):
    """An alias to move to this work when it succeeds."""

    alias: AliasName
    """The alias, without `@`. It is made if there is none."""
    if_passed: ResourceId | None = None
    """A `validate` job with `require`. This work waits for it, and moves the alias only if its bounds were met."""


class Spec(Schema):
    """The base of every job spec, and of the spec that reads a dataset."""

    labels: dict[Name, Name] = Field(default_factory=dict, max_length=MOST_LABELS)
    """Your own tags, such as a trial code. They are returned as given, and lists can be filtered by them."""

    webhook: Annotated[str, StringConstraints(max_length=2000, pattern=r"^https?://[!-~]+$")] | None = None
    """A URL that is sent a signed POST when the work ends, however it ends. The operator must have listed its host."""

    publish: Publication | None = None
    """Makes this the current one: an alias is moved to it when it succeeds. Otherwise the alias stays where it is."""

    expires_in: Lifetime | None = None
    """Deletes it so many seconds after its work ends, or once no model, alias or unfinished job needs it if that is
    later. Null keeps it for good."""

    def references(self) -> list[Reference]:
        """What must have succeeded before this can run."""
        return []

    def needs(self) -> list[Reference]:
        """Those, and the gate of its publication."""
        gate = self.publish and self.publish.if_passed
        return self.references() + ([Reference("publish.if_passed", gate, ("validate",))] if gate else [])
