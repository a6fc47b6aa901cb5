"""What all groups of settings share: strict checking with errors that name the cure."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from spe_spark.errors import InputError
from spe_spark.settings.secrets import redacted


class Settings(BaseModel):
    """A field's docstring is its help, wherever it is shown."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any], spell: Callable[[str], str] = str) -> Self:
        """Raises `InputError`, with each setting's name as `spell` writes it."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(" ".join(cls._explain(fault, spell) for fault in error.errors())) from None

    @classmethod
    def _explain(cls, fault: Any, spell: Callable[[str], str]) -> str:
        if not fault["loc"]:
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            nearest = difflib.get_close_matches(name, cls.model_fields, 1, 0.0)[0]
            return f"There is no setting {name!r}. Did you mean {spell(nearest)}?"
        if fault["type"] == "missing":
            return f"{spell(name)} is required."
        shown = redacted(repr(fault["input"])) if cls.model_fields[name].repr else "given"
        return f"{spell(name)} is {shown}, but {fault['msg'].replace('Input', 'it', 1)}."

    def changed(self, **values: Any) -> Self:
        return self.checked(self.model_dump(exclude_unset=True) | values)

    def shown(self) -> dict[str, Any]:
        """As JSON, with credentials masked."""
        values = self.model_dump(mode="json")
        return values | {name: redacted(value) for name, value in values.items() if isinstance(value, str)}

    @classmethod
    def part_of(cls, settings: "Settings") -> Self:
        """This group's settings, out of a larger group that includes it."""
        return cls(**settings.model_dump(include=set(cls.model_fields), exclude_unset=True))
