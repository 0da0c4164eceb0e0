"""Makes up values for a pipeline's parameters and outputs, of the shapes that its expressions read."""

import json
from collections import defaultdict

from headrace.adf.declarations import declared_type
from headrace.adf.expressions.evaluator import expressions_in
from headrace.adf.expressions.parser import Access, FunctionCall, Literal, parse
from headrace.adf.expressions.values import find

MOMENT = "2024-03-05T14:07:09Z"
BY_FUNCTION = {
    **dict.fromkeys(("not", "and", "or", "if", "bool"), True),
    **dict.fromkeys(("add", "sub", "mul", "div", "greater", "less", "greaterorequals", "range"), 1),
    **dict.fromkeys(
        ("formatdatetime", "adddays", "addhours", "ticks", "convertfromutc", "converttimezone"), MOMENT
    ),
}
PLACEHOLDERS = (None, "", '"1"')
BY_PLACE = {"ifcondition": True, "until": True, "wait": 1}
BY_TYPE = {int: 1, float: 1.5, bool: True, list: ["1"], dict: {}}


class Shape:
    def __init__(self):
        self.keys = defaultdict(Shape)
        self.element = None
        self.parsed = None
        """What json() of it is."""
        self.leaf = None
        self.also = []
        """Shapes that the value is passed on to."""

    def each(self):
        self.element = self.element or Shape()
        return self.element

    def value(self, depth=0, others=()):
        shapes = [self, *others]
        for shape in shapes:
            shapes += [other for other in shape.also if other not in shapes]

        def merged(inner):
            return inner[0].value(depth + 1, inner[1:]) if depth < 12 else "1"

        if keys := {key for shape in shapes for key in shape.keys}:
            return {
                key: merged([shape.keys[key] for shape in shapes if key in shape.keys])
                for key in sorted(keys)
            }
        if elements := [shape.element for shape in shapes if shape.element]:
            return [merged(elements)] * 2
        if parsed := [shape.parsed for shape in shapes if shape.parsed]:
            return json.dumps(merged(parsed))
        return next((shape.leaf for shape in shapes if shape.leaf is not None), "1")


class MadeUp:
    def __init__(self, plan):
        self.outputs = defaultdict(Shape)
        self._roots = defaultdict(Shape)
        self._plan = plan
        for each in plan.bundle.plans.values():
            for name, declared in each.options.section("parameters").values.items():
                self._roots[each, "parameters", name.lower()].leaf = BY_TYPE.get(declared_type(declared))
            self._read_block(each, each.block, Shape())

    def parameters(self):
        declared = self._plan.options.section("parameters").values
        shapes = {name: self._roots[self._plan, "parameters", name.lower()] for name in declared}
        return {
            name: shape.value()
            for name, shape in shapes.items()
            if shape.keys or declared[name].get("defaultValue") in PLACEHOLDERS
        }

    def output(self, name):
        value = self.outputs[name.lower()].value()
        return value if isinstance(value, dict) else {}

    def _read_block(self, plan, block, item):
        for activity in block:
            properties, inner_item = activity.properties, item
            if activity.kind in ("foreach", "filter"):
                inner_item = self._read(plan, properties.get("items"), item).each()
                self._read(plan, properties.get("condition"), inner_item)
                self.outputs[activity.key].keys["value"].each()
                inner_item.also += [self.outputs[activity.key].keys["value"].element]
            elif activity.kind == "executepipeline" and (child := plan.child(activity)[1]):
                for name, given in properties.section("parameters").values.items():
                    self._read(plan, given, item).also.append(self._roots[child, "parameters", name.lower()])
            elif activity.kind == "setvariable":
                name = properties.text("variableName").lower()
                declared = find(plan.options.section("variables").values, name, {})
                shape = self._read(plan, properties.get("value"), item)
                shape.also.append(self._roots[plan, "variables", name])
                shape.leaf = BY_TYPE.get(declared_type(declared), shape.leaf)
            elif activity.kind in BY_PLACE:
                self._read(plan, list(properties.values.values()), item).leaf = BY_PLACE[activity.kind]
            else:
                self._read(plan, activity.evaluated, item)
                self._read_typed(plan, properties, item)
            for block in (*activity.blocks.values(), *activity.cases.values()):
                self._read_block(plan, block, inner_item)

    def _read_typed(self, plan, properties, item):
        for owner in (properties, properties.section("source")):
            for parameter in owner.section("storedProcedureParameters").values.values():
                if leaf := {"datetime": MOMENT, "int32": "1"}.get(str(parameter.get("type")).lower()):
                    self._read(plan, parameter.get("value"), item).leaf = leaf
        for key in ("modifiedDatetimeStart", "modifiedDatetimeEnd"):
            for owner in (properties, properties.section("source")):
                self._read(plan, owner.section("storeSettings").get(key), item).leaf = MOMENT
        self._read(plan, properties.get("translator"), item).keys["type"].leaf = "TabularTranslator"

    def _read(self, plan, written, item):
        """Notes all that the JSON reads, and gives the shape of its value if it is one expression."""
        shapes = [self._shape(plan, parse(text), item) for text in expressions_in(written)]
        return shapes[0] if len(shapes) == 1 else Shape()

    def _shape(self, plan, node, item):
        match node:
            case Access(FunctionCall(folded="pipeline"), (_, name, *rest)) if isinstance(name.key, Literal):
                return self._follow(plan, self._roots[plan, "parameters", name.key.value.lower()], rest, item)
            case Access(FunctionCall(folded="activity", arguments=(Literal(name),)), (part, *rest)):
                is_output = str(getattr(part.key, "value", "")).lower() == "output"
                return self._follow(plan, self.outputs[name.lower()] if is_output else Shape(), rest, item)
            case Access(target, selectors):
                return self._follow(plan, self._shape(plan, target, item), selectors, item)
            case FunctionCall(folded="item"):
                return item
            case FunctionCall(folded="variables", arguments=(Literal(name),)):
                return self._roots[plan, "variables", name.lower()]
            case FunctionCall(folded=function, arguments=arguments) if arguments:
                first, *_ = [self._shape(plan, argument, item) for argument in arguments]
                first.leaf = BY_FUNCTION.get(function, first.leaf)
                if function == "json":
                    first.parsed = first.parsed or Shape()
                    return first.parsed
                return (
                    first.each()
                    if function in ("first", "last")
                    else first
                    if function == "array"
                    else Shape()
                )
        for part in getattr(node, "parts", ()):
            self._shape(plan, part, item)
        return Shape()

    def _follow(self, plan, shape, selectors, item):
        for selector in selectors:
            key = getattr(selector.key, "value", None)
            self._shape(plan, selector.key, item)
            shape = shape.keys[key.lower()] if isinstance(key, str) else shape.each()
        return shape
