"""The base classes of all datasets."""


class Source:
    """A dataset that rows can be read from. Subclass it as a frozen dataclass that holds no secret."""


class Sink(Source):
    """A dataset that rows can also be written to."""
