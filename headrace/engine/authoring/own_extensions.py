"""Collects a project's stores, SQL dialects and formats, and notes those that it cannot use.

Without that note, a built-in class would take the place of a missing one and give other rows.
"""

import ast
import builtins
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType

from headrace.core.extensions import CLAIM_ATTRIBUTES, Claim, Extension, Extensions, defined_in

_ASSIGNMENT = rf"\b({'|'.join(CLAIM_ATTRIBUTES)})[ \t]*(?::[^=\n]*)?=[ \t]*"


def collect(extensions: Extensions, own: Mapping[str, ModuleType]) -> None:
    """Add the classes of the project's own modules, and of the libraries that these import."""
    imported = [each for module in own.values() for each in vars(module).values() if type(each) is ModuleType]
    found = [kind for module in {*own.values(), *imported} for kind in defined_in(module)]
    # A format's handler is usually defined beside it, and need not be imported by name.
    homes = {sys.modules[kind.__module__] for kind in found if kind.__module__ in sys.modules}
    found += [kind for module in homes for kind in defined_in(module)]
    for kind in sorted(found, key=lambda kind: (kind.__module__, kind.__qualname__)):
        claims = [] if kind.__module__ in own else list(_claims_only_a_project_may_make(kind))
        if not claims:
            extensions.add([kind])
        for claim in claims:
            extensions.unusable[claim] = (
                f"{kind.__module__}.{kind.__name__} is outside the project. Subclass it in a module under "
                f"pipelines/, and set `{claim.attribute}` in the subclass."
            )


def _claims_only_a_project_may_make(kind: type[Extension]) -> Iterator[Claim]:
    """Those that a pipeline relies on without importing the library, so that its absence would go unseen."""
    for attribute in CLAIM_ATTRIBUTES:
        for key in vars(kind).get(attribute, ()):
            if isinstance(key, str) or key.__module__.startswith("headrace."):
                yield Claim.of(attribute, key)


def claims_in(source: str) -> list[Claim]:
    """What the classes in a module's text claim, which can be told even if the module fails to import."""
    if not re.search(_ASSIGNMENT, source):
        return []
    try:
        return list(_claims_of_classes(ast.parse(source)))
    except (SyntaxError, ValueError):
        lines = []
        after_first_class = "".join(re.split(r"class \w+\(", source, maxsplit=1)[1:])
        for attribute, value in re.findall(rf"(?m)^[ \t]+{_ASSIGNMENT}(\([^()]*\))", after_first_class):
            with suppress(SyntaxError, ValueError):
                lines += ast.parse(f"{attribute} = {value}").body
        return [claim for line in lines for claim in _claims_of(line) if claim.key is not None]


def _claims_of_classes(tree: ast.Module) -> Iterator[Claim]:
    """Other classes have attributes of these names too, so a class's bases decide what counts."""
    packages: dict[str, set[str]] = {}  # For each name, the packages that it, or its bases, come from.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = (node.module or ".") if isinstance(node, ast.ImportFrom) else alias.name
                packages[(alias.asname or alias.name).partition(".")[0]] = {module.partition(".")[0]}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        names = (re.split(r"\W", ast.unparse(base))[0] for base in node.bases)
        origins = (packages.get(name, {"headrace"}) for name in names if not hasattr(builtins, name))
        packages[node.name] = bases = set().union(*origins) - sys.stdlib_module_names
        claims = (claim for line in node.body if bases for claim in _claims_of(line))
        yield from (claim for claim in claims if "headrace" in bases or claim.key is not None)


def _claims_of(line: ast.stmt) -> Iterator[Claim]:
    match line:
        case ast.Assign([ast.Name(attribute)], value):
            pass
        case ast.AnnAssign(ast.Name(attribute), annotation, ast.expr() as value):
            if not isinstance(value, ast.Tuple) and "ClassVar" not in ast.unparse(annotation):
                return  # A field of some other class.
        case _:
            return
    if attribute in CLAIM_ATTRIBUTES:
        lists_classes = attribute in ("formats", "datasets")
        for key in value.elts if isinstance(value, ast.Tuple | ast.List | ast.Set) else [None]:
            match key:
                case ast.Constant(text):
                    yield Claim(attribute, str(text))
                case ast.Name(name) | ast.Attribute(attr=name) if lists_classes:
                    yield Claim(attribute, name)
                case _:
                    yield Claim(attribute, None)
