"""App settings. They are environment variables, read when they are needed and never at import."""

import os
from pathlib import Path

from headrace.core.errors import Fail


def plain_setting(name: str) -> str | None:
    """The setting's text as it is written, or None when it is absent or empty. It never calls Key Vault."""
    return os.environ.get(name) or os.environ.get(name.upper()) or None


def is_set(name: str) -> bool:
    """Whether there is a setting of that name, or a group of them such as `NAME__accountName`."""
    prefixes = (f"{name}__", f"{name.upper()}__")
    return bool(plain_setting(name)) or any(
        key.startswith(prefixes) and os.environ[key] for key in os.environ
    )


def flag(name: str) -> bool:
    """Whether a yes-or-no setting is on."""
    return (plain_setting(name) or "").lower() in ("1", "true", "yes", "on")


def missing_setting(name: str) -> Fail:
    where = "the Function App's settings" if on_azure() else "Values in local.settings.json"
    return Fail(f"The setting '{name}' is not set. Add it to {where}.", "SettingMissing")


def on_azure() -> bool:
    """Flex Consumption sets only the second of these."""
    return "WEBSITE_INSTANCE_ID" in os.environ or "WEBSITE_SITE_NAME" in os.environ


def offline() -> bool:
    """Whether this process must not reach beyond the machine."""
    return flag("HEADRACE_OFFLINE")


def factory_name() -> str:
    return plain_setting("HEADRACE_FACTORY") or plain_setting("WEBSITE_SITE_NAME") or "headrace"


def app_folder() -> Path:
    """Where function_app.py is: the root of a clone or of a deployed app, or site-packages."""
    return Path(__file__).resolve().parents[2]


def project_folder() -> Path:
    """The folder that holds the user's pipelines."""
    return Path(os.environ.get("HEADRACE_PROJECT") or app_folder())


def local_default(name: str, relative: str) -> Path:
    """The path under `.headrace/` that stands in for the absent setting `name`.

    Azure's disks are neither shared nor lasting, so there the absence is an error.
    """
    if on_azure():
        raise missing_setting(name)
    return project_folder() / ".headrace" / relative
