"""Sorts objects by whether they can change, and code by whether it is the user's."""

import dataclasses
import logging
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType, NoneType
from uuid import UUID

from headrace.core.tags import OWN_PACKAGES
from headrace.engine.authoring.activity import Activity
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.values.rows import Row, Rows

SCALARS = (
    *(str, bytes, int, float, complex, NoneType, range, Decimal, Fraction, UUID, PurePath, re.Pattern),
    *(date, time, timedelta, tzinfo, Enum),
)
_CODE = (
    *(type, FunctionType, BuiltinFunctionType, MethodType, partial, CellType, ModuleType),
    *(Activity, Pipeline, logging.Logger),
)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def per_type[R](function: Callable[[type], R]) -> Callable[[type], R]:
    """Remember the answers, since they are asked for each object of a large value."""
    return lru_cache(maxsize=1024)(function)


@per_type
def is_atom(kind: type) -> bool:
    """Whether it makes no difference which of two equal objects of this type a variable holds."""
    return issubclass(kind, (*SCALARS, *_CODE))


@per_type
def is_frozen_dataclass(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]


@per_type
def is_mutable(kind: type) -> bool:
    """Whether such an object can itself be changed, whatever it holds."""
    return not (
        is_atom(kind) or issubclass(kind, tuple | frozenset | Row | Rows) or is_frozen_dataclass(kind)
    )


def any_mutable(objects: Iterable[object]) -> bool:
    return any(map(is_mutable, set(map(type, objects))))


def is_users(module_name: str | None) -> bool:
    """Whether the module is the project's own code, which may be edited while a run is going."""
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return file is not None and not (
        f"{module_name}.".startswith(OWN_PACKAGES) or file.startswith(_LIBRARIES)
    )
