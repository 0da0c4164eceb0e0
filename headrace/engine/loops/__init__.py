"""`for_each` and `until`, and the shards that keep a long loop's history short."""

from headrace.engine.loops.api import for_each, until
from headrace.engine.loops.bodies import SelfContained

__all__ = ["SelfContained", "for_each", "until"]
