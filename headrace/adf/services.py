"""Linked services. Their secrets are read only inside an activity."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from headrace.adf.definitions import at
from headrace.adf.expressions import Scope, constant, resolve
from headrace.adf.expressions.values import to_text
from headrace.adf.options import Options, Secure, Unsupported
from headrace.core import settings
from headrace.core.codec import DOCUMENT
from headrace.core.errors import Fail
from headrace.core.redaction import keep_secret
from headrace.http import app_settings, identity
from headrace.http.app_settings import Setting
from headrace.http.key_vault import read_secret

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

# Environment variables of the system, which are not settings for a linked service of the same name.
_SYSTEM_VARIABLES = {
    "home",
    "path",
    "temp",
    "tmp",
    "user",
    "username",
    "os",
    "public",
    "logname",
    "mail",
    "shell",
}


def as_written(name: str) -> str:
    """The setting's own text, or nothing. Unlike reading its value, this never calls Key Vault."""
    return "" if name.lower() in _SYSTEM_VARIABLES else settings.plain_setting(name) or ""


@dataclass(frozen=True)
class LinkedService:
    """The setting `NAME` replaces its address or connection string, and `NAME__property` one property."""

    name: str
    type: str
    """Empty when the project has no definition for it."""
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=DOCUMENT)
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=DOCUMENT)

    @property
    def options(self) -> Options:
        return Options(self.properties, self.name)

    def setting_name(self, key: str = "") -> str:
        """Linux apps on Azure drop a setting with a dash or a space in its name, so `_` does as well."""
        wanted = f"{self.name}__{key}" if key else self.name
        return wanted if as_written(wanted) else re.sub(r"\W", "_", wanted)

    def is_set(self, key: str = "") -> bool:
        return bool(as_written(self.setting_name(key)))

    def override(self, key: str = "") -> str | None:
        if not self.is_set(key):
            return None
        value = (app_settings.setting(self.setting_name(key)) or "").strip()
        if "@{linkedservice(" in value.lower():
            return to_text(resolve(value, Scope({"linkedservice": constant(self.parameters)})))
        return value

    @property
    def skips_sign_in(self) -> bool:
        """Offline, one that a setting points at a stand-in goes without Key Vault's secrets and tokens."""
        return settings.offline() and self.is_set()

    def has(self, key: str) -> bool:
        """Whether there is a value to be had. An export blanks or stars a secret out."""
        value = self.options.get(key)
        if _is_in_vault(value):
            return self.is_set(key) or not self.skips_sign_in
        return self.is_set(key) or bool(self.options.text(key).strip("* "))

    def get(self, key: str) -> str:
        """The property's value, from a setting, from Key Vault or as written. Call it inside an activity."""
        if (value := self.override(key)) is not None:
            return value
        return reveal(self.options.get(key)).strip()

    def secret(self, key: str) -> str:
        """Like `get`, but the value has to be there, and is masked in errors from now on."""
        if not self.has(key):
            raise self.needs_setting(f"no '{key}' that can be read here", key)
        keep_secret(value := self.get(key))
        return value

    def needs_setting(self, lack: str, key: str = "") -> "SettingNeeded":
        return SettingNeeded(self.setting_name(key), f"The linked service '{self.name}' has {lack}.")

    def refuse_type(self) -> None:
        """One that the project does not define has no type to refuse: it will need a setting."""
        if self.type:
            raise Unsupported(f"The linked service '{self.name}' is of the type {self.type}, which")

    def require_readable(self, *addresses: str) -> None:
        """Raise SettingNeeded if neither the definition nor a setting says enough to connect."""
        if self.is_set():
            return
        if not any(map(self.has, addresses)):
            raise self.needs_setting("no address or connection string in the project")
        secrets = (
            "connectionString",
            "accountKey",
            "password",
            "sasUri",
            "servicePrincipalKey",
            "functionKey",
        )
        supplied = any(self.is_set(key) or _is_in_vault(self.options.get(key)) for key in secrets)
        if self.options.has("encryptedCredential") and not supplied:
            raise self.needs_setting("a credential that only its own factory can decrypt")
        key = "password" if self.has("userName") else "accountKey"
        if isinstance(self.options.get(key), Secure) and not (self.has(key) or supplied):
            raise self.needs_setting(f"no '{key}', since exports leave secrets out", key)

    def credential(self) -> "TokenCredential":
        """The service principal that it names, or else the app's own identity."""
        if self.is_set("clientId") or self.is_set("credential"):
            return identity.credential(self.setting_name("clientId").removesuffix("__clientId"))
        principal = self.principal()
        if principal is None:
            return identity.app_identity()
        secret = principal.secret(principal.principal_key)
        return identity.service_principal(
            principal.get("tenant"), principal.get("servicePrincipalId"), secret
        )

    def principal(self) -> "LinkedService | None":
        """Where its service principal is described, if it signs in as one."""
        shared = self.options.section("credential")
        is_shared = shared.text("type").lower() == "serviceprincipal"
        holder = LinkedService(self.name, self.type, shared.values) if is_shared else self
        if not holder.has("servicePrincipalId"):
            return None
        holder.options.choice("servicePrincipalCredentialType", {"ServicePrincipalKey": True}, True)
        return holder

    @property
    def principal_key(self) -> str:
        return (
            "servicePrincipalCredential" if self.has("servicePrincipalCredential") else "servicePrincipalKey"
        )


class SettingNeeded(Fail):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{reason} {settings.missing_setting(name).message}", "SettingMissing")
        self.name = name
        self.reason = reason


@dataclass(frozen=True)
class Hidden(Setting):
    """A secure string or a Key Vault reference, for wherever a `Setting` can stand."""

    value: Any = field(repr=False)

    def read(self) -> str:
        keep_secret(text := reveal(self.value))
        return text


@dataclass(frozen=True)
class Property(Setting):
    """A linked service's secret, for wherever a `Setting` can stand."""

    service: LinkedService

    def read(self) -> str:
        return self.service.secret(self.name)


def _is_in_vault(value: object) -> bool:
    return to_text(at(value, "type")).lower() == "azurekeyvaultsecret"


def is_hidden(value: object) -> bool:
    return isinstance(value, Secure) or _is_in_vault(value)


def reveal(value: object) -> str:
    """The text of a plain value, a secure string or a Key Vault reference. Call it inside an activity."""
    if isinstance(value, Secure):
        return value.value
    if not _is_in_vault(value):
        return to_text(value)
    secret = Options(value)
    vault, address, client_id = secret.get("store"), secret.text("baseUrl"), None
    if isinstance(vault, LinkedService):
        vault.require_readable("baseUrl")
        address, client_id = vault.override() or vault.get("baseUrl"), vault.override("clientId")
    return read_secret(address, secret.text("secretName"), secret.text("secretVersion"), client_id=client_id)
