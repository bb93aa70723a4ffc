"""The ids of individuals, which must be the same whichever call a reply answers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.readers.brapi.replies import Object, text

NAME, DB_ID = "germplasmName", "germplasmDbId"


@dataclass(frozen=True)
class Germplasm:
    """`names` are by germplasmDbId, from every object that gives both. `field` is the one that makes the ids."""

    names: Mapping[str, str]
    field: str

    @classmethod
    def of(cls, objects: Iterable[Object], id_column: str | None) -> "Germplasm":
        if id_column not in (None, NAME, DB_ID):
            raise unknown_name("column", id_column or "", [NAME, DB_ID])
        pairs = ((text(each, DB_ID), text(each, NAME, "defaultDisplayName")) for each in objects)
        names = {db_id: name for db_id, name in pairs if db_id and name}
        if id_column is None:
            _check_distinct(names)
        return cls(names, id_column or NAME)

    def find(self, holder: Object) -> str:
        """The id of the germplasm that an object refers to, or nothing if it cannot be told."""
        db_id = text(holder, DB_ID)
        return db_id if self.field == DB_ID else self.names.get(db_id) or text(holder, NAME) or name_within(db_id)

    def id_of(self, holder: Object) -> str:
        """Nothing if the object refers to no germplasm."""
        if not (found := self.find(holder)) and (known := text(holder, DB_ID, NAME)):
            advice = f"Add the replies of /germplasm, or set `id_column` to {DB_ID}."
            advice = advice if self.field == NAME else "Leave `id_column` out."
            raise InputError("missing_id", f"No reply gives the {self.field} of germplasm {quoted([known])}. {advice}")
        return found


def name_within(db_id: str) -> str:
    """Gigwa's ids are `database§name`."""
    return db_id.rpartition("§")[2] if "§" in db_id else ""


def _check_distinct(names: Mapping[str, str]) -> None:
    """Gigwa's ids differ from one database to the next, and from those of the server that holds the trials."""
    by_name = defaultdict(list)
    for db_id, name in names.items():
        if not name_within(db_id):
            by_name[name].append(db_id)
    for name, db_ids in by_name.items():
        if len(db_ids) > 1:
            raise InputError(
                "ambiguous_id_column",
                f"The germplasm {quoted(db_ids)} share the name {quoted([name])}. Set `id_column` to {DB_ID} to keep "
                f"them apart, or to {NAME} if one name is always one individual.",
            )
