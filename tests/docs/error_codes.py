"""Finds the error codes in the source, by its syntax tree."""

import ast
import re
from collections import defaultdict
from pathlib import Path

from tests.support.hosts import REPOSITORY

PACKAGES = ("headrace", "activities", "notifications", "orchestrators")
HOLDS_A_CODE = {"code", "error_code"}
CODE = re.compile(r"[A-Z]\w+|\d+")


def codes_in_the_source():
    """Each code, with the first file and line that give it."""
    trees = {
        path.relative_to(REPOSITORY): ast.parse(path.read_text(encoding="utf-8"))
        for package in PACKAGES
        for path in sorted((REPOSITORY / package).rglob("*.py"))
    }
    finder = Finder(trees)
    found = {}
    for path, tree in trees.items():
        positions = finder.positions_in(path)
        for node in ast.walk(tree):
            for expression in code_expressions(node, positions):
                for code in finder.literals(expression):
                    found.setdefault(code, f"{path}:{expression.lineno}")
    return found


class Finder:
    """A code is a literal or a constant that is given to a parameter, field or variable named `code`."""

    def __init__(self, trees):
        self.trees = trees
        self.constants = defaultdict(list)
        self.definitions = defaultdict(dict)
        for path, tree in trees.items():
            for node in ast.walk(tree):
                match node:
                    case ast.Assign([ast.Name(name)], value) if name.isupper():
                        self.constants[name].append(value)
                    case ast.ClassDef(name) | ast.FunctionDef(name):
                        self.definitions[name][path] = node
        self.positions = {name: self.code_positions(name) for name in list(self.definitions)}

    def positions_in(self, path):
        """For each name that the file may call, where a code is among the arguments."""
        origins = {name: path for name, files in self.definitions.items() if path in files}
        for node in ast.walk(self.trees[path]):
            if isinstance(node, ast.ImportFrom) and node.module:
                module = Path(*node.module.split(".")).with_suffix(".py")
                origins |= {each.name: module for each in node.names if module in self.definitions[each.name]}
        # Fail is also called as `super().__init__`, and after `kind = Transient if busy else Fail`.
        aliases = dict.fromkeys(("__init__", "kind"), self.positions["Fail"])
        return (
            self.positions | {name: self.code_positions(name, at) for name, at in origins.items()} | aliases
        )

    def code_positions(self, name, path=None):
        """Without a path, those of every class and function of that name."""
        found = set()
        for node in (node for at, node in self.definitions[name].items() if path in (None, at)):
            if "code" in (names := parameters(node)):
                found.add(names.index("code"))
            elif isinstance(node, ast.ClassDef) and not names:
                found.update(*(self.code_positions(ast.unparse(base)) for base in node.bases))
        return found

    def literals(self, expression):
        match expression:
            case ast.Constant(str(text)) if CODE.fullmatch(text):
                yield text
            case ast.Name(name) | ast.Attribute(attr=name):
                for value in self.constants.get(name, ()):
                    yield from self.literals(value)
            case ast.IfExp(_, first, second):
                yield from (*self.literals(first), *self.literals(second))
            case ast.BoolOp(_, options) | ast.Call(ast.Name("str"), options):
                yield from (code for option in options for code in self.literals(option))


def code_expressions(node, positions):
    """The expressions of this node whose value is used as a code."""
    match node:
        case ast.Call(function, arguments):
            for name in callees(function):
                yield from (arguments[at] for at in positions.get(name, ()) if at < len(arguments))
        case ast.keyword(name, value) if name in HOLDS_A_CODE:
            yield value
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
            if value and HOLDS_A_CODE.intersection(callees(target)):
                yield value
        case ast.arguments(args=names, defaults=defaults):
            pairs = zip(reversed(names), reversed(defaults), strict=False)
            yield from (default for name, default in pairs if name.arg == "code")
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            yield from (value for key, value in pairs if getattr(key, "value", None) == "code")


def parameters(node):
    """The names that a call of this function or class takes by position."""
    if isinstance(node, ast.FunctionDef):
        return [each.arg for each in (*node.args.posonlyargs, *node.args.args) if each.arg != "self"]
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return parameters(member)
    return [ast.unparse(member.target) for member in node.body if isinstance(member, ast.AnnAssign)]


def callees(expression):
    """The last part of each name that the expression can stand for."""
    match expression:
        case ast.Name(name) | ast.Attribute(attr=name):
            return [name]
        case ast.IfExp(_, first, second):
            return callees(first) + callees(second)
    return []
