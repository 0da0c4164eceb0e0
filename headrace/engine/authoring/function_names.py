"""The names under which pipelines and activities are functions of the app."""

import hashlib
import re


def function_name(wanted: str) -> str:
    """A name that the Functions host accepts, and that no other `wanted` maps to even if case is ignored."""
    if re.fullmatch(r"[a-z][a-z0-9_-]{0,99}", wanted):
        return wanted
    suffix = hashlib.sha256(wanted.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', wanted).lstrip('_-0123456789')[:90] or 'f'}-{suffix}"


def activity_function_name(module: str, qualified_name: str) -> str:
    """Running histories hold these names, so Headrace's own leave out the module, which may move."""
    package, _, rest = module.partition(".")
    if package in ("activities", "notifications", "headrace"):
        return function_name(f"activity-{qualified_name.lstrip('_')}")
    owner = rest if package in ("pipelines", "orchestrators") else module
    return function_name(f"activity-{owner}-{qualified_name}".replace(".", "-"))
