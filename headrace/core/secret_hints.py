"""The annotation `Secret`, and where it is used."""

import inspect
import re
import typing
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

_MARK = "headrace.secret"
Secret = Annotated[str, _MARK]
"""The type of a text whose value stays out of history, records, logs and errors.

Example:
    @pipeline
    async def refresh(run: Run, token: Secret) -> None:
        await web(Setting("REPORT_URL"), auth=Bearer(token))
"""

_IN_SOURCE = re.compile(r"\bSecret\b|headrace\.secret")


def _secret_names(owner: Any) -> tuple[str, ...]:
    return tuple(name for name, hint in _hints(owner).items() if mentions_secret(hint))


secret_names: Callable[[Any], tuple[str, ...]] = lru_cache(maxsize=4096)(_secret_names)
"""The fields of a class, or the parameters of a function and its "return", that mention `Secret`."""


def mentions_secret(hint: Any, _outer: tuple[Any, ...] = ()) -> bool:
    """Also inside another type, as in `list[Secret] | None`, behind a `type` alias or in a TypedDict."""
    if isinstance(hint, str):
        return hint == _MARK
    if any(hint is each for each in _outer):  # A type that contains itself.
        return False
    inner = [*typing.get_args(hint), typing.get_origin(hint)] if typing.get_origin(hint) else []
    if isinstance(hint, typing.TypeAliasType):
        try:
            inner = [hint.__value__]
        except NameError:  # It names something that is imported only for type checkers.
            return False
    elif typing.is_typeddict(hint):
        inner = list(_hints(hint).values())
    return any(mentions_secret(each, (*_outer, hint)) for each in inner)


def _hints(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception:  # An annotation may be any text, or name what is imported only for type checkers.
        parts = reversed(owner.__mro__) if isinstance(owner, type) else [owner]
        written = {name: hint for part in parts for name, hint in inspect.get_annotations(part).items()}
        return {name: Secret if _IN_SOURCE.search(str(hint)) else hint for name, hint in written.items()}
