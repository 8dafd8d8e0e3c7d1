"""The TOML files that people write: campaigns, queues and EPICS machines."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from surrogate.errors import InputError, did_you_mean


class Section(BaseModel):
    """A table of such a file. A misspelt key is an error that offers the nearest ones."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, tables: Mapping[str, Any], source: str = "") -> Self:
        """Check tables as read from TOML. `InputError` has a line for each mistake."""
        try:
            return cls.model_validate(dict(tables))
        except ValidationError as error:
            source = source or cls.__name__.lower()
            lines = (f"{source}: {_explain(mistake)}" for mistake in error.errors())
            raise InputError("\n".join(lines)) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        return table


def read_toml(path: Path) -> tuple[dict[str, Any], str]:
    """A file's tables, and its text."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text), text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that line.") from None


def _explain(mistake: ErrorDetails) -> str:
    """Pydantic's finding in the words of the file: the key, and the cure."""
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in mistake["loc"])
    key, kind, given = "".join(parts).lstrip("."), mistake["type"], mistake["input"]
    if kind == "missing":
        message = "is missing. Add it."
    elif kind == "value_error":
        message = mistake["msg"].removeprefix("Value error, ")
    elif kind in ("model_type", "dict_type"):
        message = f"must be a table, as in {{ key = value }}, not {given!r:.60}."
    elif kind in ("tuple_type", "list_type") and isinstance(given, dict):
        message = f"is a list of tables. Write [[{key}]], with double brackets."
    elif kind in ("tuple_type", "list_type"):
        message = f"must be a list, in square brackets, not {given!r:.60}."
    else:
        message = f"{mistake['msg']}, not {given!r:.60}."
    return f"{key}: {message}" if key else message
