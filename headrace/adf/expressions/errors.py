"""What goes wrong with an expression."""

from headrace.core.errors import Fail

_SHOWN_EITHER_SIDE = 100


class ExpressionError(Fail):
    """`expression` cannot be parsed or evaluated, for `reason`. `position` is `offset` counted from 1.

    Example:
        try:
            evaluate("@add(1")
        except ExpressionError as error:
            print(error.position)
    """

    def __init__(self, reason: str, expression: str, offset: int) -> None:
        start, end = max(0, offset - _SHOWN_EITHER_SIDE), offset + _SHOWN_EITHER_SIDE
        shown = ("..." if start else "") + expression[start:end] + ("..." if end < len(expression) else "")
        message = f"{reason.rstrip('.')}. See position {offset + 1} of the expression: {shown}"
        super().__init__(message, "InvalidTemplate")
        self.reason = reason
        self.expression = expression
        self.position = offset + 1


class Invalid(Exception):
    """A function or a property lookup refuses its input. The evaluator adds the place.

    The text describes values by their type and never quotes data, which may be secret.
    """
