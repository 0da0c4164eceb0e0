"""File formats. To add one, subclass `Format` for its options and `FormatHandler` to read and write it."""

from headrace.datasets.formats import Format
from headrace.formats.base import FormatHandler

__all__ = ["Format", "FormatHandler"]
