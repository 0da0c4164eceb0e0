"""Finds, without running anything, which parameters, variables and activities some JSON reads."""

from dataclasses import dataclass, field

from headrace.adf.expressions.errors import ExpressionError
from headrace.adf.expressions.evaluator import expressions_in
from headrace.adf.expressions.parser import Access, FunctionCall, Literal, Node, parse, walk

ANY = "*"
"""Among the names when one of them is itself computed. No ADF name can contain it."""


@dataclass
class Reads:
    """Names, in lower case."""

    parameters: set[str] = field(default_factory=set)
    global_parameters: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    activities: set[str] = field(default_factory=set)
    own_parameters: set[str] = field(default_factory=set)
    """Those of a dataset or a linked service."""
    functions: set[str] = field(default_factory=set)


def includes(names: set[str], name: str) -> bool:
    return ANY in names or name.lower() in names


def reads_of(value: object) -> Reads:
    reads = Reads()
    for text in expressions_in(value):
        try:
            tree = parse(text)
        except ExpressionError:  # It is reported where it is checked or evaluated.
            continue
        narrowed: list[Node] = []
        for node in walk(tree):
            if isinstance(node, FunctionCall):
                reads.functions.add(node.folded)
            match node:
                case Access(FunctionCall(folded="dataset" | "linkedservice"), (first, *_)) if (
                    not first.optional
                ):
                    reads.own_parameters.add(_name(first.key))
                case Access(FunctionCall(folded="pipeline") as call, selectors):
                    narrowed.append(call)
                    _note_pipeline(reads, *[_name(selector.key) for selector in selectors[:2]])
                case FunctionCall(folded="pipeline") if node not in narrowed:
                    _note_pipeline(reads, ANY)
                case FunctionCall(folded="variables", arguments=(name,)):
                    reads.variables.add(_name(name))
                case FunctionCall(folded="activity", arguments=(name,)):
                    reads.activities.add(_name(name))
    return reads


def _name(node: Node) -> str:
    return node.value.lower() if isinstance(node, Literal) and isinstance(node.value, str) else ANY


def _note_pipeline(reads: Reads, section: str, name: str = ANY) -> None:
    if section in ("parameters", ANY):
        reads.parameters.add(name)
    if section in ("globalparameters", ANY):
        reads.global_parameters.add(name)
