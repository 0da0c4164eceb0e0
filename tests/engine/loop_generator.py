"""Writes a pipeline with loops from a seed.

Each loop gets few features, since one that keeps it in place would hide what a shard does to the others.
Where items run side by side, their changes commute, and nothing reads a value while it is changing.
"""

import itertools
import random
import re
from dataclasses import dataclass, field

from tests.engine.loop_parts import CELLS, DEFINITIONS, EXTRAS, IMPORTS, ITEMS, RESULTS, STATES
from tests.engine.properties import indented


def generate(seed):
    """The source of the pipeline `case_<seed>`, without the imports of Headrace's names and of the steps."""
    return _Writer(seed).module()


def _of(piece, subject):
    return piece.replace("$", subject)


@dataclass
class _Surroundings:
    """The function that a loop stands in."""

    start: list
    """Its first lines."""
    end: list
    """Its last lines, which add to `seen`."""
    is_pipeline: bool = False
    is_in_order: bool = True
    """Whether just one piece of code at a time gets from `start` to the loop."""


@dataclass
class _Loop:
    number: int
    count: int
    parallel: int
    place: str
    """Where its function is defined: nested, module or method."""
    is_until: bool
    has_sibling: bool
    items: str = ""
    setup: list = field(default_factory=list)
    declarations: list = field(default_factory=list)
    unpack: list = field(default_factory=list)
    statements: list = field(default_factory=list)
    """Of its function, in any order."""
    defaults: list = field(default_factory=list)
    partials: list = field(default_factory=list)
    attributes: list = field(default_factory=list)
    results: list = field(default_factory=list)
    """For each part of the function's result: the expression, how to read it and how to change it."""
    sibling_start: list = field(default_factory=list)
    sibling: list = field(default_factory=list)
    """The lines of a branch beside the loop, before and after its first step."""
    afterwards: list = field(default_factory=list)


class _Writer:
    def __init__(self, seed):
        self.seed = seed
        self.chance = random.Random(seed)
        self.numbers = itertools.count(1)
        self.top = []
        self.globals = []

    def maybe(self, share):
        return self.chance.random() < share

    def module(self):
        pipeline = _Surroundings([], [], is_pipeline=True)
        earlier = self.chance.choices([0, 2, 310], [70, 29, 1])[0]
        lines = [f"await gather(*(work(0, n) for n in range({earlier})))"] if earlier else []
        for _ in range(self.chance.choice([1, 1, 1, 2])):
            lines += self.loop([pipeline])
        body = [*self.globals, "seen = []", *pipeline.start, *lines, *pipeline.end, "return repr(seen)"]
        self.top.append("\n".join([f"@pipeline\nasync def case_{self.seed}(run):", *indented(body)]))
        code = "\n\n\n".join(self.top)
        used = [text for name, text in DEFINITIONS.items() if re.search(rf"\b{name}\b", code)]
        return "\n\n\n".join([IMPORTS.strip(), *used, code]) + "\n"

    def loop(self, around):
        """The lines of one loop. `around` has the functions whose variables it can see, innermost last."""
        is_outer = around[-1].is_pipeline
        is_until = is_outer and self.maybe(0.12)
        loop = _Loop(
            number=next(self.numbers),
            count=self.chance.choice([3, 4, 5, 7, 9] + [35] * self.maybe(0.1) if is_outer else [3, 5]),
            parallel=1 if is_until else self.chance.choice([1, 1, 1, 2, 3, 20]),
            place=self.chance.choice(["nested"] * 4 + ["module", "method"]) if is_outer else "nested",
            is_until=is_until,
            has_sibling=is_outer and self.maybe(0.2),
        )
        self.add_items(loop)
        for _ in range(self.chance.choice([0, 1, 1, 1, 2])):
            self.add_state(loop, around)
        if loop.has_sibling and loop.place == "nested" and self.maybe(0.5):
            self.add_signal(loop)
        if self.maybe(0.3):
            loop.results.append(self.chance.choice(RESULTS))
        for extra in self.chance.sample(EXTRAS, self.chance.choice([0, 0, 1, 1, 2])):
            loop.statements.append(extra.replace("LOOP", str(loop.number)).replace("LATE", self.late(loop)))
        if self.maybe(0.92):
            loop.statements.append(f"seen.append(await work({loop.number}, n))")
        own = _Surroundings([], [])
        if len(around) < 3 and loop.count < 6 and self.maybe(0.25 if is_outer else 0.05):
            is_in_order = loop.parallel == 1 and not loop.has_sibling
            visible = [
                _Surroundings(each.start, each.end, each.is_pipeline, each.is_in_order and is_in_order)
                for each in (around if loop.place == "nested" else [])
            ]
            loop.statements.append("\n".join(self.loop([*visible, own])))
        function = self.function(loop, own)
        return [*loop.setup, *self.call(loop, function, may_escape=self.maybe(0.1)), *loop.afterwards]

    def late(self, loop):
        return str(self.chance.randrange(1, loop.count))

    def sometimes(self, loop, change):
        """A change that only a late item makes comes after other shards have ended."""
        test = self.chance.choice([None, None, "n >= ", "n == "])
        return "\n".join([f"if {test}{self.late(loop)}:", *indented([change])]) if test else change

    def observe(self, loop, value):
        """A value shows either in the result or in a step's arguments."""
        return f"seen.append({value})" if self.maybe(0.5) else f"await work({loop.number}, n, {value})"

    def add_items(self, loop):
        if loop.is_until:
            loop.unpack.append(f"n = await tick({loop.number})")
            return
        if self.maybe(0.55):
            loop.items = self.chance.choice(["range({})", "list(range({}))"]).format(loop.count)
            loop.unpack.append("n = item")
            return
        cells, cell, items = f"cells{loop.number}", self.chance.choice(CELLS), self.chance.choice(ITEMS)
        loop.setup.append(f"{cells} = [{cell.make} for i in range({loop.count})]")
        loop.items = _of(items.iterable, cells)
        loop.unpack.append(items.unpack)
        if items.unpack == "cell = item":
            loop.unpack.append(f"n = {_of(cell.number, 'cell')}")
        if changes := self.maybe(0.45):
            loop.statements.append(self.sometimes(loop, _of(cell.change, "cell")))
        if not (changes and items.shares_cells and loop.parallel > 1):
            name = "cell"
            if loop.place == "nested" and self.maybe(0.4):
                loop.setup.append(f"by_number{loop.number} = dict(enumerate({cells}))")
                name = f"by_number{loop.number}[{_of(cell.number, 'cell')}]"
                loop.statements.append(f"seen.append({name} is cell)")
            loop.statements.append(self.observe(loop, _of(cell.read, name)))
        if self.maybe(0.3):
            read = f"({cell.read}, [$ is each for each in {cells}])"
            loop.results.append(("cell", read, cell.change))
        loop.afterwards.append(f"seen.append([{_of(cell.read, 'each')} for each in {cells}])")

    def add_state(self, loop, around):
        owner = self.chance.choice(around)
        is_in_order = owner.is_in_order and loop.parallel == 1 and not loop.has_sibling
        state = self.chance.choice([each for each in STATES if each.commutes or is_in_order])
        inside, outside, declaration = self.route(loop, owner, state.make)
        if changes := self.maybe(0.55):
            change = self.sometimes(loop, _of(state.change, inside))
            if self.maybe(0.2) and loop.place == "nested" and inside == outside:
                helper = f"change{next(self.numbers)}"
                loop.setup += [f"def {helper}(n):", *indented([*declaration, change])]
                change = f"{helper}(n)"
            elif inside == outside:
                loop.declarations += declaration
            loop.statements.append(change)
        if loop.has_sibling and changes:
            loop.sibling_start += declaration
            loop.sibling.append(_of(state.change, outside))
        elif loop.has_sibling:
            loop.sibling.append(f"await work({loop.number}, n, {_of(state.read, outside)})")
        if not changes or (is_in_order and self.maybe(0.7)):
            loop.statements.append(self.observe(loop, _of(state.read, inside)))
        is_rebound = re.match(r"\$ \+?=", state.change)
        if is_in_order and not is_rebound and self.maybe(0.25):
            loop.results.append((inside, f"({state.read}, $ is {outside})", state.change))
        owner.end.append(f"seen.append({_of(state.read, outside)})")

    def route(self, loop, owner, make):
        """Make a value. Gives its name in the loop's function and outside, and what assigning to it needs."""
        name = f"state{next(self.numbers)}"
        routes = {
            "nested": ["closure"] * 4 + ["default", "partial", "holder", "alias", "function"],
            "module": ["partial"] * 3,
            "method": ["self"] * 3,
        }[loop.place] + ["global", "module", "class"] * owner.is_pipeline
        route = self.chance.choice(routes)
        outside = {
            "holder": f"{name}[0]['it']",
            "function": f"{name}.it",
            "module": f"SETTINGS['{name}']",
            "class": f"Registry.{name}",
        }.get(route, name)
        inside, declaration = outside, [f"nonlocal {name}"] if outside == name else []
        if route == "holder":
            owner.start.append(f"{name} = ({{}},)")
        elif route == "function":
            owner.start.append(f"def {name}():\n    pass")
        owner.start.append(f"{outside} = {make}")
        if route == "global":
            self.top.append(f"{name} = None")
            self.globals += (declaration := [f"global {name}"])
        elif route == "alias":
            inside = f"other_{name}[0]"
            owner.start.append(f"other_{name} = [{name}]")
        elif route in ("default", "partial"):
            inside = f"own_{name}"
            (loop.defaults if route == "default" else loop.partials).append(f"{inside}={name}")
        elif route == "self":
            inside = f"self.{name}"
            loop.attributes.append(name)
        return inside, outside, declaration

    def add_signal(self, loop):
        """The sibling changes what the items read, at a moment that no interleaving can move."""
        flags, number = f"flags{loop.number}", loop.number
        loop.setup.append(f"{flags} = {{'go': False, 'begun': False}}")
        match self.chance.choice(["at once", "later", "when begun"]):
            case "at once":
                loop.sibling_start.append(f"{flags}['go'] = True")
                loop.statements.append(f"await work({number}, n, 'first')\nseen.append({flags}['go'])")
                return
            case "later":
                loop.sibling.append(f"await sleep(0.03)\n{flags}['go'] = True")
            case _:
                loop.unpack.append(f"{flags}['begun'] = True")
                loop.sibling.append(f"{flags}['go'] = await wait_for(lambda: {flags}['begun'])")
        loop.statements.append(f"seen.append(await wait_for(lambda: {flags}['go']))")

    def function(self, loop, own):
        """Define the loop's function, and give the expression for it."""
        self.chance.shuffle(loop.statements)
        result = f"(seen, {''.join(f'{each[0]}, ' for each in loop.results)})"
        last = f"return n >= {loop.count} and {result}" if loop.is_until else f"return {result}"
        lines = [*loop.declarations, *loop.unpack, "seen = []", *own.start, *loop.statements, *own.end, last]
        if loop.place != "nested":
            loop.partials.append("run=run")
        name, item = f"body{loop.number}", [] if loop.is_until else ["item"]
        given = [each.partition("=")[0] for each in loop.partials]
        parameters = ["self"] * (loop.place == "method") + item + given + loop.defaults
        definition = [f"async def {name}({', '.join(parameters)}):", *indented(lines)]
        if loop.place == "method":
            is_dataclass, worker = self.maybe(0.6), f"Worker{loop.number}"
            fields = [f"{each}: object = None" for each in loop.attributes]
            lines = ["@dataclass"] * is_dataclass + [f"class {worker}:", *indented([*fields, *definition])]
            self.top.append("\n".join(lines))
            name = f"changed({worker}(), {', '.join(f'{each}={each}' for each in loop.attributes)}).{name}"
        elif loop.place == "module":
            self.top.append("\n".join(definition))
        else:
            loop.setup += definition
        if loop.partials:
            name = f"partial({name}, {', '.join(loop.partials)})"
        if loop.place != "method" and self.maybe(0.1):
            return f"lambda {''.join(item)}: {name}({''.join(item)})"
        return name

    def call(self, loop, function, may_escape):
        number = loop.number
        results = f"results{number}"
        if loop.is_until:
            lines = [f"{results} = [await until({function}, every=0)]"]
        else:
            lines = [f"{results} = await for_each({loop.items}, {function}, {loop.parallel})"]
        if not may_escape:
            handler = [
                "seen.append((failed.code, [(each.index, each.code) for each in failed.failures]))",
                f"{results} = failed.results",
            ]
            lines = ["try:", *indented(lines), "except StepFailed as failed:", *indented(handler)]
        if loop.has_sibling:
            lines = [
                f"async def looping{number}():",
                *indented([*lines, f"return {results}"]),
                f"async def sibling{number}(n):",
                *indented([*loop.sibling_start, f"await work({number}, n, 'sibling')", *loop.sibling]),
                f"{results}, _ = await gather(looping{number}(), sibling{number}(1))",
            ]
        checks = ["seen.append(result[0])"]
        for index, (_, read, change) in enumerate(loop.results, 1):
            look = f"seen.append({_of(read, f'result[{index}]')})"
            checks += [look, _of(change, f"result[{index}]"), look]
        # A function of its own, so that its `n` is not that of a loop around it.
        return [
            *lines,
            f"def check{number}(n, result):",
            *indented(checks),
            f"for numbered in enumerate(filter(None, {results})):",
            f"    check{number}(*numbered)",
        ]
