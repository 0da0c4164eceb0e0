"""A set of effects that quickly tells which of them another effect meets."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from headrace.core.effects import Effect


def get_in_each_others_way(one: Effect, other: Effect) -> bool:
    """For two effects on the same data: whether it matters which comes first."""
    commute = one.kind == other.kind and one.kind in ("append", "remove")
    return (one.is_write or other.is_write) and not commute


def described(effect: Effect) -> str:
    return f"'{effect.path}'" if effect.path else "the database"


class Touches[T]:
    """Each effect comes with what it belongs to, such as its step."""

    def __init__(self) -> None:
        self._exact: dict[tuple[str, str], dict[Effect, list[T]]] = {}
        self._prefixes: dict[tuple[str, str], dict[Effect, list[T]]] = {}
        self._sorted: list[tuple[str, str]] | None = None

    def __bool__(self) -> bool:
        return bool(self._exact or self._prefixes)

    def add(self, effects: Iterable[Effect], owner: T) -> None:
        for effect in effects:
            if effect.store:
                group = self._prefixes if effect.is_prefix else self._exact
                group.setdefault((effect.store, effect.path), {}).setdefault(effect, []).append(owner)
                self._sorted = None

    def update(self, other: "Touches[T]") -> None:
        for group in (*other._exact.values(), *other._prefixes.values()):
            for effect, owners in group.items():
                for owner in owners:
                    self.add([effect], owner)

    def meeting(self, effect: Effect) -> Iterator[tuple[Effect, list[T]]]:
        """Those that may concern the same data."""
        for group in self._groups_near(effect):
            yield from ((other, owners) for other, owners in group.items() if other.overlaps(effect))

    def _groups_near(self, effect: Effect) -> Iterator[dict[Effect, list[T]]]:
        store, path = key = effect.store, effect.path
        if self._prefixes:
            shorter = ((store, path[:length]) for length in range(len(path) + (not effect.is_prefix)))
            yield from filter(None, map(self._prefixes.get, shorter))
        if not effect.is_prefix:
            yield self._exact.get(key, {})
            return
        self._sorted = keys = self._sorted or sorted({*self._exact, *self._prefixes})
        for number in range(bisect_left(keys, key), len(keys)):
            if keys[number][0] != store or not keys[number][1].startswith(path):
                return
            yield from (self._exact.get(keys[number], {}), self._prefixes.get(keys[number], {}))
