"""Finds the channel that a connection's setting names."""

import re
from dataclasses import dataclass, field

from headrace.core import settings
from headrace.core.errors import Fail
from headrace.core.redaction import keep_secret
from headrace.http import app_settings

DEFAULT = "notify"

_PREFIXED = re.compile(r"(logicapp|teams|slack)\+(https?://.+)", re.IGNORECASE)
_WEB_ADDRESS = re.compile(r"https?://([^/?#:]+).*", re.IGNORECASE)


@dataclass(frozen=True)
class Connection:
    name: str
    """The setting that was found, which can be the fallback for the one that was asked for."""
    channel: str
    address: str = field(repr=False)

    def option(self, name: str) -> str | None:
        return app_settings.setting(f"{self.name}__{name}")


def resolve(name: str) -> Connection:
    """The setting `name`, else `notify` for a name such as `notify_failure`, else locally the outbox."""
    if not re.fullmatch(r"[\w.-]+", name):
        raise Fail(
            "A notification's connection is the name of an app setting, not its value."
            " Put the address in a setting and pass that setting's name.",
            "InvalidConnection",
        )
    candidates = (name, DEFAULT) if name.lower().startswith(f"{DEFAULT}_") else (name,)
    for candidate in candidates:
        if value := app_settings.setting(candidate):
            return Connection(candidate, *_channel(candidate, value.strip()))
    return Connection(name, "outbox", settings.local_default(name, "outbox").absolute().as_uri())


def _channel(name: str, value: str) -> tuple[str, str]:
    if value.startswith("file:"):
        return "outbox", value
    keep_secret(value)
    if value.lower().startswith(("smtp://", "smtps://")):
        return "smtp", value
    if prefixed := _PREFIXED.fullmatch(value):
        return prefixed[1].lower(), prefixed[2]
    if address := _WEB_ADDRESS.fullmatch(value):
        return _channel_at(name, address[1].lower()), value
    raise Fail(
        f"The setting '{name}' names no channel. It should start with https:// (a Logic App or Slack),"
        " teams+https://, smtp://, smtps:// or file:.",
        "InvalidConnection",
    )


def _channel_at(name: str, host: str) -> str:
    if host in ("hooks.slack.com", "hooks.slack-gov.com"):
        return "slack"
    if host.endswith(".webhook.office.com"):
        return "teams"
    if host.endswith(".powerplatform.com"):
        # Either kind of flow accepts the other's body with 202 and then delivers nothing.
        raise Fail(
            f"The setting '{name}' is a Power Automate address. Put teams+ before it for a Teams workflow,"
            " or logicapp+ for a flow that takes a Logic App's body.",
            "InvalidConnection",
        )
    return "logicapp"
