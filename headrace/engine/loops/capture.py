"""Packs a loop's function and items for its shards, and unpacks them there."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from types import CellType
from typing import Any, NamedTuple

from headrace.engine.loops import fingerprints, hazards, pickling
from headrace.engine.loops.fingerprints import FUNCTION
from headrace.engine.loops.hazards import Copied, Doubts, StaysInPlace
from headrace.engine.loops.kinds import any_mutable, is_atom
from headrace.engine.loops.pickling import ItemWriter, Reader, Variables, Writer, written
from headrace.engine.loops.reach import Reach
from headrace.engine.loops.snapshot import Snapshot
from headrace.engine.runtime.scheduler import Beside
from headrace.engine.values.packing import Values
from headrace.engine.values.rows import Rows

_ITEMS = "the loop's items"
_MOST_STORED_APART = 50
_MOST_KEPT = 4


class _Shared(NamedTuple):
    """The function and its variables as they are stored, once for all of a loop's shards."""

    names: tuple[str, ...]
    parts: tuple[str, ...]
    """One for each variable, or one for all where some of them hold the same object."""


class Packer:
    """Makes the input of each shard."""

    def __init__(
        self, values: Values, shared: _Shared, variables: Variables, in_common: list[Any], *, exclusive: bool
    ) -> None:
        self.exclusive = exclusive
        """Whether its items could tell that others ran elsewhere at the same time, so that none may."""
        self.doubts = Doubts()
        self._values, self._shared, self._variables = values, shared, variables
        self._numbers = {id(each): number for number, each in enumerate(in_common)}

    def work(self, items: Sequence[Any]) -> str:
        writer = ItemWriter(self._variables, self._numbers) if self._numbers else Writer(self._variables)
        writer.dump(items)
        return self._values.pack([*map(list, self._shared), pickling.store(self._values, writer.take())])


def capture(
    values: Values, function: Any, items: Sequence[Any], beside: Iterable[Beside], *, is_parallel: bool
) -> Packer:
    """Raises StaysInPlace."""
    variables, reach = Variables(), Reach(function)
    variables.number(FUNCTION, CellType(function))
    in_items, in_common = _objects_in_items(items, variables, reach)
    contents, in_variables, has_aliases = _written_apart(variables, reach)
    in_common |= {key: in_items[key] for key in in_items.keys() & in_variables.keys()}
    shares_state = any_mutable([*in_variables.values(), *in_common.values()])
    copied = Copied(variables.names[1:], in_items | in_variables, shares_state)
    doubts = hazards.judge(reach, copied, beside, is_parallel=is_parallel)

    common = [
        each for key, each in in_items.items() if key in in_common
    ]  # In an order that a replay repeats.
    variables.number(_ITEMS, CellType(common))
    if common or has_aliases or len(contents) > _MOST_STORED_APART:
        contents = [written(variables.cells, variables).take()]
    else:
        contents.append(written(variables.cells[-1:], variables).take())
    shared = _Shared(tuple(variables.names), tuple(pickling.store(values, each) for each in contents))
    exclusive = shares_state or bool(reach.rebound) or reach.may_change or bool(doubts.hazard)
    packer = Packer(values, shared, variables, common, exclusive=exclusive)
    packer.doubts = doubts
    return packer


def _objects_in_items(
    items: Sequence[Any], variables: Variables, reach: Reach
) -> tuple[dict[int, Any], dict[int, Any]]:
    """The objects in the items, and those among them that are in more than one item."""
    found: dict[int, Any] = {}
    in_common: dict[int, Any] = {}
    writer = Writer(variables)
    for item in () if isinstance(items, Rows | range) else items:
        if type(item) in (str, int):
            continue
        try:
            writer.dump(item)
        except Exception as error:
            raise StaysInPlace(f"one of its items cannot be stored ({error})") from None
        for key, each in writer.objects().items():
            (in_common if key in found else found)[key] = each
        writer.clear_memo()
        writer.take()
    for code in writer.code:
        reach.add(code)
    return found, in_common


def _written_apart(variables: Variables, reach: Reach) -> tuple[list[bytes], dict[int, Any], bool]:
    """Each variable by itself, the objects in them, and whether two variables hold the same one."""
    contents: list[bytes] = []
    found: dict[int, Any] = {}
    has_aliases = False
    for name, cell in zip(variables.names, variables.cells, strict=True):  # They grow as functions are met.
        try:
            writer = written([cell], variables)
        except Exception as error:
            what = "its function" if name == FUNCTION else f"'{name}', which it uses,"
            raise StaysInPlace(f"{what} cannot be stored ({error})") from None
        objects = writer.objects()
        has_aliases = has_aliases or not found.keys().isdisjoint(objects)
        found |= objects
        contents.append(writer.take())
        for code in writer.code:
            reach.add(code)
    return contents, found, has_aliases


class _Restored:
    """The function and its variables again, in a shard."""

    def __init__(self, values: Values, shared: _Shared) -> None:
        self.secrets: list[str] = []
        self.variables = Variables()
        for name in shared.names:
            self.variables.number(name, CellType())
        cells = self.variables.cells
        loaded: list[list[Any]] = []
        for part in shared.parts:
            content, secrets = pickling.load(values, part)
            self.secrets += secrets
            reader, start = Reader(content, cells, []), 0
            for _ in range(len(cells) // len(shared.parts)):
                for value in reader.load():
                    cells[len(loaded)].cell_contents = value
                objects, start = reader.objects(start)
                loaded.append(objects)
        self.function, self.in_common = cells[0].cell_contents, cells[-1].cell_contents
        self.objects = {id(each): each for objects in loaded for each in objects if not is_atom(type(each))}
        self._snapshots = list(map(Snapshot, loaded, cells))

    def changed(self) -> str | None:
        pairs = zip(self.variables.names, self._snapshots, strict=True)
        return next((name for name, snapshot in pairs if not snapshot.is_unchanged), None)


_kept: OrderedDict[object, _Restored] = OrderedDict()
_kept_lock = threading.Lock()


def _restored(values: Values, shared: _Shared, version: object) -> _Restored:
    """Shards of one loop use one copy for as long as none changes it, since it may be as long as the loop."""
    key = (values.group, shared, version)
    with _kept_lock:
        found = _kept.pop(key, None)
    if found is None or found.changed():
        found = _Restored(values, shared)
    with _kept_lock:
        _kept[key] = found
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return found


class Unpacked:
    """A shard's own copies of the function and of its items."""

    def __init__(self, values: Values, work: str, version: object, *, exclusive: bool) -> None:
        """`version` is anything that differs once the project's code has been loaded again."""
        names, parts, items = values.unpack(work)
        shared = _Shared(tuple(names), tuple(parts))
        self._values = values
        self._restored = restored = _restored(values, shared, version)
        values.absorb(restored.secrets)
        reader = Reader(pickling.load(values, items)[0], restored.variables.cells, restored.in_common)
        self.function = restored.function
        self.items: Sequence[Any] = reader.load()
        self.packer = Packer(values, shared, restored.variables, restored.in_common, exclusive=exclusive)
        self._in_items = reader.objects()[0]
        self._snapshot = Snapshot(self._in_items)
        self._module_state = fingerprints.of_module_state(self.function)

    def changed(self) -> str | None:
        """What the loop has changed outside its function, if anything."""
        name = self._restored.changed() or (None if self._snapshot.is_unchanged else _ITEMS)
        if name is None:
            return fingerprints.first_difference(
                self._module_state, fingerprints.of_module_state(self.function)
            )
        return name if name in (_ITEMS, FUNCTION) else f"'{name}'"

    def stored_results(self, results: list[Any]) -> str | None:
        """None if a copy of them would not do: they cannot be stored, or are partly objects from outside."""
        try:
            (writer := Writer()).dump(results)
            content = writer.take()
            Reader(content, [], []).load()
            outside = [self._restored.objects, set(map(id, self._in_items))]
            outside += hazards.module_objects(Reach(self.function)).values()
        except Exception:
            return None
        own = writer.objects()
        if any(key in objects for key in own for objects in outside):
            return None
        if not all(map(hazards.keeps_its_order, own.values())):
            return None
        return pickling.store(self._values, content)


def loaded_results(values: Values, stored: str) -> list[Any]:
    results: list[Any] = Reader(pickling.load(values, stored)[0], [], []).load()
    return results
