"""Every stored format carries a version, so that an older Headrace never misreads what a newer one wrote."""

from headrace.core.errors import Fail


def refuse_newer(what: object, found: int, known: int) -> None:
    if found > known:
        raise Fail(
            f"{what} was written by a newer Headrace, in format {found}; this one reads up to format "
            f"{known}. Upgrade Headrace.",
            "FormatTooNew",
        )
