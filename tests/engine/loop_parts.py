"""The pieces of Python that generated loops are made of. `$` stands for the object that a piece is about."""

from typing import NamedTuple

IMPORTS = """\
import itertools
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
"""

STEPS = '''\
@activity
def work(loop, n, given=None):
    return n * 3 + 1


@activity
def echo(value):
    return value


@activity
def refuse(loop, n):
    raise Fail("Refused.", f"Refused{n % 2}")


@activity
def tick(loop):
    """The test answers for it, with the number of earlier ticks."""
'''

DEFINITIONS = {
    "Job": "@dataclass\nclass Job:\n    n: int\n    rows: int = field(default=0, compare=False)",
    "Tally": "@dataclass\nclass Tally:\n    total: int = 0\n    names: list = field(default_factory=list)",
    "Frozen": "@dataclass(frozen=True)\nclass Frozen:\n    n: int\n    notes: list",
    "Scaled": (
        "@dataclass\nclass Scaled:\n    n: int\n    factor = 1\n\n"
        "    def __post_init__(self):\n        self.factor = 100 + self.n"
    ),
    "Doubled": (
        "@dataclass\nclass Doubled:\n    n: int\n\n"
        "    def __post_init__(self):\n        self.n = self.n * 2 + 1"
    ),
    "Derived": "@dataclass\nclass Derived:\n    n: int\n    rows: int = field(default=0, init=False)",
    "Plain": (
        "class Plain:\n    def __init__(self, n):\n        self.n, self.rows = n, 0\n\n"
        "    def add(self, rows):\n        self.rows += rows"
    ),
    "Slotted": "class Slotted:\n    __slots__ = ('n',)\n\n    def __init__(self, n):\n        self.n = n",
    "Pair": "class Pair(NamedTuple):\n    n: int\n    notes: list",
    "Labelled": "class Labelled(list):\n    label = 0",
    "Registry": "class Registry:\n    pass",
    "Rejected": "class Rejected(Exception):\n    pass",
    "MISSING": "MISSING = object()",
    "EMPTY": "EMPTY = []",
    "SETTINGS": "SETTINGS = {}",
    "counting": (
        "def counting():\n    total = 0\n\n    def add(n):\n        nonlocal total\n"
        "        total += n\n        return total\n\n    return add"
    ),
    "remembering": "def remembering():\n    return lambda *new, kept=[]: kept.extend(new) or kept",
    "with_append": "def with_append(values):\n    return values, values.append",
    "twice": "def twice(value):\n    return [value, value]",
    "cyclic": "def cyclic():\n    node = {'total': 0}\n    node['self'] = node\n    return node",
    "changed": (
        "def changed(value, **attributes):\n    for name, each in attributes.items():\n"
        "        setattr(value, name, each)\n    return value"
    ),
    "wait_for": (
        "async def wait_for(is_so):\n    for tries in range(40):\n"
        "        if is_so():\n            return True\n"
        "        await sleep(0.01 * tries)\n    return False"
    ),
}


class State(NamedTuple):
    """A value that a loop's function can read, and change by its item's number `n`."""

    make: str
    change: str
    read: str
    commutes: bool = True
    """Whether `read` comes out the same after the changes in any order."""


STATES = [
    State("0", "$ += n + 1", "$"),
    State("0", "$ = max($, n)", "$"),
    State("'text'", "$ += str(n)", "$", commutes=False),
    State("1", "$ = True", "repr($)"),
    State("0.0", "$ = -0.0", "repr($)"),
    State("[Decimal('1.0')]", "$[0] = Decimal('1.00')", "str($[0])"),
    State("[7]", "$.append(n)", "sorted($)"),
    State("[7]", "$.insert(0, n)", "list($)", commutes=False),
    State("list(range(99))", "$.pop()", "len($)"),
    State("{'total': 0}", "$['total'] += n + 1", "$['total']"),
    State("{}", "$[n] = n", "sorted($.items())"),
    State("{'a': 1, 'b': 2}", "$['a'] = $.pop('a')", "list($)"),
    State("dict.fromkeys(range(9))", "$.pop(n, None)", "sorted($)"),
    State("{(1, 2): [0]}", "$[1, 2][0] += 1", "$[1, 2][0]"),
    State("{7}", "$.add(n)", "sorted($)"),
    State("bytearray(1)", "$[0] += 1", "$[0]"),
    State("([], 'fixed')", "$[0].append(n)", "sorted($[0])"),
    State("defaultdict(list)", "$[n % 2].append(n)", "sorted((k, sorted(v)) for k, v in $.items())"),
    State("defaultdict(int)", "$[n]", "(sorted($), $.default_factory is int)"),
    State("Counter('aab')", "$.update('bc')", "($.most_common(), $['z'])"),
    State("deque([1, 2], maxlen=3)", "$.append(n)", "(list($), $.maxlen)", commutes=False),
    State("OrderedDict(a=1, b=2)", "$.move_to_end('a')", "(list($), type($).__name__)"),
    State("Tally()", "$.total += n + 1", "$.total"),
    State("Tally()", "$.names.append(n)", "sorted($.names)"),
    State("Tally()", "$.extra = 5", "getattr($, 'extra', None)"),
    State("changed(Tally(), extra=4)", "$.extra += 1", "$.extra"),
    State("Job(1)", "$.rows += 1", "$.rows"),
    State("Frozen(1, [])", "$.notes.append(n)", "sorted($.notes)"),
    State("Scaled(1)", "$.factor += 1", "$.factor"),
    State("changed(Scaled(1), factor=7)", "$.n += 1", "($.n, $.factor)"),
    State("Doubled(1)", "$.n += 1", "$.n"),
    State("changed(Derived(1), rows=3)", "$.rows += 1", "$.rows"),
    State("Plain(1)", "$.add(n + 1)", "$.rows"),
    State("Slotted(1)", "$.n += 1", "$.n"),
    State("Pair(1, [])", "$.notes.append(n)", "sorted($.notes)"),
    State("changed(Labelled([1]), label=2)", "$.label += 1", "($.label, list($))"),
    State("SimpleNamespace(total=0)", "$.total += 1", "$.total"),
    State("twice([])", "$[0].append(n)", "(sorted($[1]), $[0] is $[1])"),
    State("[[], []]", "$[1] = $[0]", "$[0] is $[1]"),
    State("cyclic()", "$['self']['total'] += 1", "($['total'], $['self'] is $)"),
    State("[MISSING]", "$[0] = None", "$[0] is MISSING"),
    State("[EMPTY]", "$[0] = []", "$[0] is EMPTY"),
    State("with_append([])", "$[1](n)", "sorted($[0])"),
    State("counting()", "$(n + 1)", "$(0)"),
    State("remembering()", "$(n)", "sorted($())"),
    State("itertools.count()", "next($)", "repr($)"),
    State("iter(range(999))", "next($)", "$.__length_hint__()"),
    State("(each for each in range(999))", "next($)", "$.gi_frame.f_locals.get('each')"),
    State("[threading.Lock(), 0]", "with $[0]:\n    $[1] += 1", "($[0].locked(), $[1])"),
    State("threading.Event()", "$.set()", "$.is_set()"),
    State("[]", "$.append(Rejected(n))", "sorted(each.args for each in $)"),
]


class Cell(NamedTuple):
    """What an item is, or holds. It is made from its number `i`."""

    make: str
    number: str
    change: str
    read: str


CELLS = [
    Cell("{'n': i, 'rows': 0}", "$['n']", "$['rows'] += n + 1", "$['rows']"),
    Cell("[i]", "$[0]", "$.append(n)", "sorted($)"),
    Cell("Job(i)", "$.n", "$.rows += n + 1", "$.rows"),
    Cell("Frozen(i, [])", "$.n", "$.notes.append(n)", "sorted($.notes)"),
    Cell("Scaled(i)", "$.n", "$.factor += 1", "$.factor"),
    Cell("Plain(i)", "$.n", "$.add(2)", "$.rows"),
    Cell("Pair(i, [])", "$.n", "$.notes.append(n)", "sorted($.notes)"),
]


class Items(NamedTuple):
    """A way to loop over the list of cells `$`."""

    iterable: str
    unpack: str
    """Sets `cell`, and `n` unless that is the cell's own number."""
    shares_cells: bool = False


ITEMS = [
    Items("$", "cell = item"),
    Items("tuple($)", "cell = item"),
    Items("(each for each in $)", "cell = item"),
    Items("enumerate($)", "n, cell = item"),
    Items("dict(enumerate($)).items()", "n, cell = item"),
    Items("zip($, itertools.count())", "cell, n = item"),
    Items("[{'n': i, 'cell': $[0]} for i in range(len($))]", "n, cell = item['n'], item['cell']", True),
    Items("[(i, $[i % 3]) for i in range(len($))]", "n, cell = item", True),
    Items("$[:2] * 3", "cell = item", True),
]


class Result(NamedTuple):
    """What a loop's function returns. The pipeline then reads each result, changes it and reads it again."""

    make: str
    read: str
    change: str = "pass"


RESULTS = [
    Result("{'n': n, 'rows': [n]}", "repr($)", "$['rows'].append(0)"),
    Result("(n, {n}, b'x', Decimal('1.50'), -0.0)", "repr($)"),
    Result("{n: 'a', (n, 1): 'b'}", "repr($)"),
    Result("twice([n])", "repr($)", "$[0].append(0)"),
    Result("changed(Job(n), rows=5)", "$.rows"),
    Result("changed(Scaled(n), factor=3)", "$.factor"),
    Result("changed(Tally(), extra=n)", "$.extra"),
    Result("Doubled(n)", "$.n"),
    Result("Frozen(n, [n])", "repr($)", "$.notes.clear()"),
    Result("Plain(n)", "($.n, $.rows)", "$.add(1)"),
    Result("Pair(n, [])", "repr($)"),
    Result("defaultdict(list, a=[n])", "repr($)", "$['b'].append(1)"),
    Result("Counter({'a': n})", "($['a'], $['z'])"),
    Result("deque([n], maxlen=1)", "list($)", "$.append(-1)"),
    Result("MISSING if n % 2 else None", "$ is MISSING"),
    Result("EMPTY", "$ is EMPTY"),
    Result("Rejected(n)", "$.args"),
    Result("(lambda: n)", "$()"),
    Result("(each for each in range(n))", "list($)"),
    Result("cyclic()", "$['self'] is $"),
    Result("run.new_id()", "str($)"),
]

EXTRAS = [
    "seen.append(await work(LOOP, n, 'again'))",
    "if n % 2:\n    seen.append(await work(LOOP, n, 'odd'))",
    "seen.append(list(await gather(work(LOOP, n, 'left'), work(LOOP, n, 'right'))))",
    "own = []\nown.append(await work(LOOP, n, 'own'))\nseen.append(own)",
    "await sleep(0)",
    "now = run.now\nseen.append(await echo(now) == now <= run.now)",
    "new = run.new_id()\nseen.append((str(new), await echo(new) == new))",
    "seen.append(await echo(run.id) == run.id)",
    "try:\n    await refuse(LOOP, n)\nexcept StepFailed as failure:\n    seen.append(failure.code)",
    "try:\n    raise Rejected(n)\nexcept Rejected as rejected:\n    await work(LOOP, n, rejected.args)",
    "try:\n    if n == LATE:\n        await refuse(LOOP, n)\nfinally:\n    await work(LOOP, n, 'finally')",
    "if n % 3 == 1:\n    await refuse(LOOP, n)",
    "if n == LATE:\n    raise Rejected(n)",
    "if n >= LATE:\n    raise Fail('No.', 'Own')",
    "seen.append(1 // (n - LATE))",
]
"""Statements for a loop's function. LOOP becomes the loop's number, and LATE that of some item."""
