"""Reads a function's source for statements that may change an object from outside the function.

It errs towards yes. It counts only where a change could not be noticed afterwards and made good:
in module-level state, and between branches that run side by side.
"""

import ast
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import BuiltinMethodType, CodeType
from typing import NamedTuple

type _Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_CHANGE_THEIR_OBJECT = frozenset(
    "add append appendleft clear difference_update discard extend extendleft insert intersection_update "  # noqa: SIM905
    "move_to_end pop popitem popleft put put_nowait remove reverse rotate setdefault sort subtract "
    "symmetric_difference_update update __delitem__ __setattr__ __setitem__".split()
)
_CHANGE_THEIR_FILE = frozenset(["truncate", "write", "writelines", "writerow", "writerows"])
"""These count only where they are called, since they are also common names of settings."""
_CHANGE_THEIR_ARGUMENT = frozenset(
    "delattr delitem heapify heappop heappush heappushpop heapreplace insort insort_left insort_right next "  # noqa: SIM905
    "setattr setitem shuffle".split()
)
_MAKE_NEW = frozenset(
    "copy deepcopy defaultdict deque dict findall float int iter len list loads reversed rsplit set sorted "  # noqa: SIM905
    "split splitlines str sum tuple".split()
)
_NEW_VALUES = (
    *(ast.List, ast.Dict, ast.Set, ast.Tuple, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp),
    *(ast.Constant, ast.JoinedStr, ast.BinOp, ast.UnaryOp),
)


class Surroundings(NamedTuple):
    """What a function's module-level names stand for."""

    steps: frozenset[str]
    """Activities and pipelines, whose results nothing else holds."""
    modules: frozenset[str]


class Argument(NamedTuple):
    function: str
    place: int | str
    """Its position, not counting `self`, or its keyword."""


@dataclass(frozen=True)
class Mutations:
    changes_objects: bool = False
    """Whether it may change an object that it did not make itself."""
    through: frozenset[str] = frozenset()
    """The names by which it reaches such objects, other than its own variables. `cls` is among them."""
    suspects: frozenset[str] = frozenset()
    """The names from outside that it changes something through, also by way of one of its variables."""
    changed_arguments: frozenset[Argument] = frozenset()
    """Those of its own arguments that it changes."""
    changes_self: bool = False
    passes: frozenset[tuple[str, Argument]] = frozenset()
    """The names from outside that it passes to other functions."""
    returns: frozenset[tuple[str, str]] = frozenset()
    """The function's name, with each name from outside that it returns a part of."""


def is_changing_method(value: object) -> bool:
    """Whether it is a built-in method, bound to its object, that changes that object."""
    return (
        isinstance(value, BuiltinMethodType) and value.__name__ in _CHANGE_THEIR_OBJECT | _CHANGE_THEIR_FILE
    )


@lru_cache(maxsize=1024)
def mutations_of(code: CodeType, around: Surroundings) -> Mutations:
    """Of the function itself, without the functions inside it."""
    if code.co_name == "<genexpr>" or not code.co_flags & 0x2:  # Read as part of the function around it.
        return Mutations()
    linecache.checkcache(code.co_filename)
    found = _functions_in("".join(linecache.getlines(code.co_filename))).get(
        (code.co_name, code.co_firstlineno)
    )
    if found is None:
        # A dataclass's generated methods have no source, and change only the new object.
        return Mutations(changes_objects=not code.co_name.startswith("__"))
    targets = [target for function in found for target in _changed_outside(function, around)]
    nodes = [node for function in found for node in _own_nodes(function)]
    local = {*code.co_varnames, *code.co_cellvars} - {"cls"}
    roots = frozenset(map(_root, targets)) - {""}
    # `+=` on a variable far more often makes a new number or text than it extends a list.
    added_to = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    changed = {_root(target) for target in targets if target not in added_to}
    changed |= {_root(value) for name, value in _assignments(nodes) if name in changed}
    results = (node.value for node in nodes if isinstance(node, ast.Return) and node.value)
    returned = {_root(result) for result in results if not _is_new(result)}
    returned |= {_root(value) for name, value in _assignments(nodes) if name in returned}
    positional = [name for name in code.co_varnames[: code.co_argcount] if name not in ("self", "cls")]
    places: list[tuple[int | str, str]] = [
        *enumerate(positional),
        *((name, name) for name in code.co_varnames),
    ]
    return Mutations(
        bool(targets),
        through=roots - local - set(code.co_freevars),
        suspects=frozenset(changed - local - {""}),
        changed_arguments=frozenset(Argument(code.co_name, at) for at, name in places if name in changed),
        changes_self="self" in roots,
        passes=frozenset(each for each in _arguments(nodes) if each[0] not in local),
        returns=frozenset((code.co_name, name) for name in returned - local - {""}),
    )


def _assignments(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Each variable, with an existing object that it is set to or taken from."""
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
            ) if not _is_new(value):
                names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
                yield from ((name.id, value) for name in names if isinstance(name.ctx, ast.Store))


def _arguments(nodes: list[ast.AST]) -> Iterator[tuple[str, Argument]]:
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                given: dict[int | str, ast.expr] = dict(enumerate(node.args))
                given |= {keyword.arg or "": keyword.value for keyword in node.keywords}
                for place, value in given.items():
                    if not _is_new(value):
                        yield _root(value), Argument(name, place)


@lru_cache(maxsize=16)
def _functions_in(source: str) -> dict[tuple[str, int], list[_Function]]:
    found: dict[tuple[str, int], list[_Function]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file is being edited.
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found[node.name, first_line] = [node]
    return found


def _changed_outside(function: _Function, around: Surroundings) -> Iterator[ast.expr]:
    nodes = list(_own_nodes(function))
    made_here = _made_here(function, nodes, around.steps)
    for node in nodes:
        target = _changed_by(node)
        if target is None or _is_new(target, around.steps):
            continue
        name = target.id if isinstance(target, ast.Name) else None
        is_function_of_module = name in around.modules and isinstance(
            getattr(node, "ctx", ast.Load()), ast.Load
        )
        if not (name in made_here or is_function_of_module):
            yield target


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, _FUNCTIONS):
            yield node
            yield from _own_nodes(node)


def _changed_by(node: ast.AST) -> ast.expr | None:
    """The expression for the object that the node may change."""
    match node:
        case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
            return node.value
        case ast.Attribute(attr=method) if method in _CHANGE_THEIR_OBJECT:
            return node.value
        case ast.Call(func=ast.Attribute(attr=method, value=file)) if method in _CHANGE_THEIR_FILE:
            return file
        case ast.AugAssign(value=value) if not isinstance(value, ast.Constant | ast.JoinedStr):
            return node.target  # `+=` extends a list in place.
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_]):
            return first if name in _CHANGE_THEIR_ARGUMENT else None
    return None


def _made_here(function: _Function, nodes: list[ast.AST], steps: frozenset[str]) -> set[str]:
    """The variables that only ever hold an object which the function has just made."""
    new: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            new.add(node.target)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and _is_new(node.value, steps):
            new.update(node.targets if isinstance(node, ast.Assign) else [node.target])
    stores = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    others = {node.id for node in stores if node not in new}
    others |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    others |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    is_constructor = getattr(function, "name", "") in ("__init__", "__post_init__")
    return ({node.id for node in stores} - others) | ({"self"} if is_constructor else set())


def _is_new(value: ast.expr, steps: frozenset[str] = frozenset()) -> bool:
    match value:
        case ast.Await(value=ast.Call(func=called)):
            return ast.unparse(called).partition(".options(")[0] in steps
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in _MAKE_NEW or name[:1].isupper()
    return isinstance(value, _NEW_VALUES)


def _root(target: ast.expr) -> str:
    """The name that an expression such as `a.b[0].c` starts with."""
    while isinstance(target, ast.Attribute | ast.Subscript | ast.Call):
        if isinstance(target, ast.Attribute) and target.attr == "__class__":
            return "cls"
        target = target.func if isinstance(target, ast.Call) else target.value
    name = target.id if isinstance(target, ast.Name) else ""
    return "cls" if name == "type" else name
