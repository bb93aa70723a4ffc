"""Query parameters that were sent twice. FastAPI would keep the last without a word."""

from typing import Any, get_origin

from fastapi import Depends, Request
from pydantic import BaseModel

from kinfold.service.api.problems import field_error, invalid


def once_each(query: type[BaseModel]) -> Any:
    """A dependency that refuses two values for any field of `query` that is not a list."""
    single = [name for name, field in query.model_fields.items() if get_origin(field.annotation) is not list]

    async def check(request: Request) -> None:
        if repeated := [name for name in single if len(set(request.query_params.getlist(name))) > 1]:
            raise invalid(field_error([name], "This takes one value, and was given several") for name in repeated)

    return Depends(check)
