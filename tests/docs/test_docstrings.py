"""Each public name documents its arguments and errors, and has an example that names real things."""

import ast
import builtins
import datetime
import inspect
import re
import textwrap
from itertools import pairwise

import pytest

import activities
import headrace
import headrace.adf
import headrace.testing
from headrace.core import secret_hints
from headrace.testing import FinishedRun, Kit
from tests.support.hosts import REPOSITORY

EXPORTS = {
    name: getattr(module, name)
    for module in (headrace, activities, headrace.adf, headrace.testing)
    for name in module.__all__
}
METHODS = {
    member.__qualname__: member
    for owner in (Kit, FinishedRun)
    for name, member in vars(owner).items()
    if inspect.isfunction(member) and not name.startswith("_")
}
PUBLIC = {name: getattr(thing, "function", thing) for name, thing in (EXPORTS | METHODS).items()}
# An example may use these without defining them. `run` and `headrace` stand for instances.
KNOWN = vars(builtins) | vars(datetime) | EXPORTS | {"run": headrace.Run, "headrace": Kit}
CATALOGUE = (REPOSITORY / "docs/reference/errors.md").read_text(encoding="utf-8")


def tree_of(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body


def attribute_docstrings(body):
    return {
        ast.unparse(getattr(first, "target", None) or first.targets[0]): inspect.cleandoc(second.value.value)
        for first, second in pairwise(body)
        if isinstance(first, ast.Assign | ast.AnnAssign)
        and isinstance(second, ast.Expr)
        and isinstance(second.value, ast.Constant)
    }


def docstring(name):
    if name == "Secret":  # An alias has no __doc__ of its own.
        return attribute_docstrings(tree_of(secret_hints))[name]
    return ast.get_docstring(tree_of(PUBLIC[name])[0]) or ""


def section(name, heading):
    found = re.search(rf"^{heading}:\n((?:(?: .*)?(?:\n|$))+)", docstring(name), re.MULTILINE)
    return textwrap.dedent(found[1]) if found else ""


def own_classes(thing):
    return [each for each in getattr(thing, "__mro__", ()) if each.__module__.startswith("headrace")]


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in ("Row", "Secret")])
def test_every_argument_is_described(name):
    """Under `Args:`, in backticks in the text, or by the docstring of a dataclass's field."""
    described = {"self", *re.findall(r"^(\w+):", section(name, "Args"), re.MULTILINE)}
    described.update(re.findall(r"`(\w+)[`(]", docstring(name)))
    for each in own_classes(PUBLIC[name]):
        described.update(attribute_docstrings(tree_of(each)[0].body))
    arguments = inspect.signature(PUBLIC[name]).parameters
    assert [argument for argument in arguments if argument not in described] == []
    assert set(re.findall(r"^(\w+):", section(name, "Args"), re.MULTILINE)) <= set(arguments)


def can_raise(thing):
    """Any function can. A class is only data, unless making one checks its arguments."""
    makers = [
        node
        for each in own_classes(thing)
        for node in tree_of(each)[0].body
        if getattr(node, "name", "") in ("__init__", "__post_init__")
    ]
    checks = any(isinstance(node, ast.Raise) for maker in makers for node in ast.walk(maker))
    return inspect.isfunction(thing) or checks


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if can_raise(thing)])
def test_errors_are_described_by_real_names(name):
    raises = section(name, "Raises")
    assert raises
    for word in re.findall(r"\b(?:[A-Z][a-z]+){2,}\b", raises):
        assert word in KNOWN or f"| `{word}`" in CATALOGUE


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_names_real_things(name):
    example = section(name, "Example")
    assert example
    compile(example, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    nodes = list(ast.walk(ast.parse(example)))
    defined = {getattr(node, "name", None) or getattr(node, "arg", None) for node in nodes if binds(node)}
    defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in nodes:
        match node:
            case ast.Name(used):
                assert used in KNOWN or used in defined
            case ast.Attribute(ast.Name(owner), attribute) if owner in KNOWN:
                assert hasattr(KNOWN[owner], attribute) or attribute in KNOWN[owner].__annotations__
            case ast.Call(ast.Name(called)) if called in PUBLIC and called != "Row":
                check_arguments(PUBLIC[called], node)
            case ast.Call(ast.Attribute(ast.Name("headrace"), method)):
                check_arguments(getattr(Kit, method), node, "self")


def binds(node):
    return isinstance(node, ast.arg | ast.FunctionDef | ast.AsyncFunctionDef | ast.ExceptHandler)


def check_arguments(function, call, *first):
    inspect.signature(function).bind(*first, *call.args, **{each.arg: each for each in call.keywords})
