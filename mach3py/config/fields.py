"""The kinds of value that a config holds, with the shorthands that each accepts."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from mach3py.config.expressions import CONSTANTS, evaluate, parse
from mach3py.errors import UserError, listing, unknown


class UnknownKey(UserError):
    """Carries the key, so that the message can give its line."""

    key: str


class Spec(BaseModel):
    """An immutable piece of a config that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                if "\xa0" in str(key):
                    raise UserError(f"{key!r} has a no-break space, as text from a web page does; type a plain one")
                error = UnknownKey(str(unknown("key", str(key), cls.model_fields)))
                error.key = key
                raise error
        return given

    def one_of(self, *keys: str, required: bool = True) -> Self:
        """Check that no two of these keys are given and, if `required`, that one is."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) > 1:
            raise UserError(f"give only one of {listing(given)}")
        if required and not given:
            raise UserError(f"give one of {listing(keys)}")
        return self


def specs_in(item: Any) -> Iterator[Spec]:
    """Every spec in a spec, a dict or a tuple, each before those that it holds."""
    if isinstance(item, Spec):
        yield item
    if isinstance(item, Spec | dict | tuple) and not isinstance(item, TableSpec):
        for value in item if isinstance(item, tuple) else dict(item).values():
            yield from specs_in(value)


def _number(given: Any) -> Any:
    if isinstance(given, str):
        with suppress(ValueError):
            given = float(given)  # also Infinity, as JSON has it
    if isinstance(given, str):
        try:
            given = float(evaluate(parse(str(given)), CONSTANTS.__getitem__))
        except (ValueError, KeyError):
            raise UserError(f"'{given:.80}' is not a number; write one such as 2.5e-3 or -pi/2, with no unit") from None
    if isinstance(given, bool) or (isinstance(given, float) and math.isnan(given)):
        raise UserError(f"{given} is not a number")
    return given


def _expression(given: Any) -> Any:
    if isinstance(given, int | float):
        given = repr(float(given))
    if isinstance(given, str):
        parse(given := str(given))
    return given


def _name(given: str) -> str:
    if not given.strip(".") or "/" in given or "`" in given or not given.isprintable():
        raise UserError(f"{given!r} cannot be a name; use printable characters other than / and `")
    return given


def _file(given: Any) -> Any:
    if not isinstance(given, str | Path):
        return given
    path = getattr(given, "folder", Path.cwd()) / os.path.expanduser(given)  # noqa: PTH111  (pathlib's raises)
    if "\0" in str(path) or max(len(part.encode(errors="replace")) for part in path.parts) > 255:
        raise UserError(f"{str(given)[:80]!r} cannot be the name of a file")
    return Path(os.path.normpath(path))


def _plugin(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    module, _, attribute = given.rpartition(":")
    if not module or not attribute.isidentifier():
        raise UserError(f"'{given}' does not name a plug-in; write file.py:function or package.module:function")
    path = module if module.startswith("~") else getattr(given, "folder", Path.cwd()) / module
    return f"{_file(path) if module.endswith('.py') else module}:{attribute}"


def _options(given: dict[str, Any]) -> dict[str, Any]:
    return {key: _file(value) if key.split("_")[-1] in ("file", "folder") else value for key, value in given.items()}


def _increasing(given: tuple[float, ...]) -> tuple[float, ...]:
    if not all(low < high for low, high in pairwise(given)):
        raise UserError(f"[{listing(given)}] must increase strictly")
    return given


def listed(given: Any) -> Any:
    """Lets one item stand for a list of one."""
    return given if isinstance(given, list | tuple | np.ndarray) else [given]


def shorthand(expand: Callable[[Any], Any], accepts: Any) -> BeforeValidator:
    """A validator that expands a short spelling; `accepts` describes all spellings for the JSON Schema."""
    return BeforeValidator(expand, json_schema_input_type=accepts)


Bound = Annotated[float, shorthand(_number, float | str)]
Number = Annotated[float, Field(allow_inf_nan=False), shorthand(_number, float | str)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), shorthand(_number, float | str)]
Count = Annotated[int, Field(gt=0), shorthand(_number, int | str)]
Numbers = Annotated[tuple[Number, ...], shorthand(listed, Number | list[Number])]
Range = Annotated[tuple[Bound, Bound], AfterValidator(_increasing)]
Knots = Annotated[tuple[Number, ...], Field(min_length=2), AfterValidator(_increasing)]
Expression = Annotated[str, shorthand(_expression, str | float | bool)]
Name = Annotated[str, AfterValidator(_name)]
Patterns = Annotated[tuple[str, ...], Field(min_length=1), shorthand(listed, str | list[str])]
File = Annotated[Path, shorthand(_file, str)]
PluginName = Annotated[str, BeforeValidator(_plugin)]
Options = Annotated[dict[str, Any], AfterValidator(_options)]


class TableSpec(Spec):
    """An array of numbers, written out or in a file."""

    values: Any = None
    """The numbers, as nested lists."""
    file: File | None = None
    """A text table, or a .npy, .npz, .h5 or .root file."""
    name: str | None = None
    """The dataset, array, column, matrix or histogram in the file, if it has several."""
    linear: tuple[Number, Number, Count] | None = None
    """[low, high, bins]: the edges of equal bins."""
    log: tuple[Positive, Positive, Count] | None = None
    """[low, high, bins]: the edges of bins that are equal in the logarithm."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self.one_of("values", "file", "linear", "log")


def _plain(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        return given.tolist()
    return [_plain(item) for item in given] if isinstance(given, list | tuple) else _number(given)


def _table(given: Any) -> Any:
    if isinstance(given, str | Path):
        return {"file": given}
    return {"values": _plain(given)} if isinstance(given, list | tuple | np.ndarray) else given


Table = Annotated[TableSpec, shorthand(_table, list[Any] | str | TableSpec)]
