"""Reads a function's source for statements that may change an object from outside the function.

It errs towards yes. It decides only where a change could not be noticed afterwards and made good:
in module-level state, and between branches that run side by side.
"""

import ast
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import BuiltinMethodType, CodeType

type _Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_CHANGE_THEIR_OBJECT = frozenset(
    "add append appendleft clear difference_update discard extend extendleft insert intersection_update "  # noqa: SIM905
    "move_to_end pop popitem popleft put put_nowait remove reverse rotate setdefault sort subtract "
    "symmetric_difference_update update __delitem__ __setattr__ __setitem__".split()
)
_CHANGE_THEIR_ARGUMENT = frozenset(
    "delattr delitem heapify heappop heappush heappushpop heapreplace insort insort_left insort_right next "  # noqa: SIM905
    "setattr setitem shuffle".split()
)
_MAKE_NEW = frozenset(
    "copy deepcopy defaultdict deque dict float int len list set sorted str sum tuple".split()  # noqa: SIM905
)
_NEW_VALUES = (
    *(ast.List, ast.Dict, ast.Set, ast.Tuple, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp),
    *(ast.Constant, ast.JoinedStr, ast.BinOp, ast.UnaryOp),
)


@dataclass(frozen=True)
class Mutations:
    changes_objects: bool = False
    """Whether it may change an object that it did not make itself."""
    through: frozenset[str] = frozenset()
    """The names by which it reaches such objects, other than its own variables. `cls` is among them."""


def is_changing_method(value: object) -> bool:
    """Whether it is a built-in method, bound to its object, that changes that object."""
    return isinstance(value, BuiltinMethodType) and value.__name__ in _CHANGE_THEIR_OBJECT


@lru_cache(maxsize=1024)
def mutations_of(code: CodeType) -> Mutations:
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
    targets = [target for function in found for target in _changed_outside(function)]
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} - {"cls"}
    return Mutations(bool(targets), frozenset(map(_root, targets)) - own - {""})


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


def _changed_outside(function: _Function) -> Iterator[ast.expr]:
    nodes = list(_own_nodes(function))
    made_here = _made_here(function, nodes)
    for node in nodes:
        target = _changed_by(node)
        if target is None or isinstance(target, _NEW_VALUES):
            continue
        if not (isinstance(target, ast.Name) and target.id in made_here):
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
        case ast.AugAssign(value=value) if not isinstance(value, ast.Constant | ast.JoinedStr):
            return node.target  # `+=` extends a list in place.
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_]):
            return first if name in _CHANGE_THEIR_ARGUMENT else None
    return None


def _made_here(function: _Function, nodes: list[ast.AST]) -> set[str]:
    """The variables that only ever hold an object which the function has just made."""
    new: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            new.add(node.target)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and _is_new(node.value):
            new.update(node.targets if isinstance(node, ast.Assign) else [node.target])
    stores = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    others = {node.id for node in stores if node not in new}
    others |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    others |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    is_constructor = getattr(function, "name", "") in ("__init__", "__post_init__")
    return ({node.id for node in stores} - others) | ({"self"} if is_constructor else set())


def _is_new(value: ast.expr) -> bool:
    match value:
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
