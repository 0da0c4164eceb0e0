"""The one place that decides who the app is to Azure, and gets its tokens."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

from headrace.core.errors import Fail, Transient
from headrace.core.redaction import keep_secret, redact
from headrace.core.settings import offline, on_azure
from headrace.http.app_settings import Setting, setting

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

# A token this close to its end, in seconds, could expire on the way.
_RENEW_BEFORE = 300

_injected: list["TokenCredential"] = []
_tokens: dict[tuple["TokenCredential", str], "AccessToken"] = {}


def credential(connection: str) -> "TokenCredential":
    """The identity that the settings `CONNECTION__clientId` and its kin name, as they do for bindings."""
    if setting(f"{connection}__clientSecret"):
        tenant, client_id, secret = (
            Setting(f"{connection}__{part}").read() for part in ("tenantId", "clientId", "clientSecret")
        )
        return service_principal(tenant, client_id, secret)
    kind = setting(f"{connection}__credential")
    if kind and kind.lower() != "managedidentity":
        raise Fail(
            f"The setting '{connection}__credential' can only be 'managedidentity'. For a service principal,"
            f" remove it and set {connection}__tenantId, __clientId and __clientSecret.",
            "BadSetting",
        )
    return _stand_in() or _ambient(bool(kind) or on_azure(), setting(f"{connection}__clientId"))


def app_identity(client_id: str | None = None) -> "TokenCredential":
    """The app's managed identity on Azure; elsewhere, whoever is signed in on this machine."""
    return _stand_in() or _ambient(on_azure(), client_id)


def service_principal(tenant: str, client_id: str, secret: str) -> "TokenCredential":
    keep_secret(secret)
    return _stand_in() or _principal(tenant, client_id, secret)


def access_token(identity: "TokenCredential", resource: str) -> str:
    """A token for a resource such as `https://vault.azure.net`, reused until it nears its end."""
    scope = resource if resource.endswith("/.default") else f"{resource}/.default"
    token = _tokens.get((identity, scope))
    if token is None or token.expires_on - time.time() < _RENEW_BEFORE:
        token = _tokens[identity, scope] = _new_token(identity, scope)
    keep_secret(token.token)
    return token.token


@contextmanager
def use_credential(identity: "TokenCredential") -> Iterator[None]:
    """For tests: within the block, every identity in this process is this one."""
    _injected.append(identity)
    try:
        yield
    finally:
        _injected.remove(identity)


def _stand_in() -> "TokenCredential | None":
    if _injected:
        return _injected[-1]
    if offline():
        raise Fail("Signing in to Azure would leave this machine, and this run is offline.", "Offline")
    return None


@lru_cache(maxsize=64)
def _ambient(managed: bool, client_id: str | None) -> "TokenCredential":
    from azure.identity import DefaultAzureCredential, ManagedIdentityCredential

    if managed:
        # AZURE_CLIENT_ID is how an app that has only a user-assigned identity names it to the SDKs.
        return ManagedIdentityCredential(client_id=client_id or setting("AZURE_CLIENT_ID"))
    return DefaultAzureCredential(managed_identity_client_id=client_id or setting("AZURE_CLIENT_ID"))


@lru_cache(maxsize=64)
def _principal(tenant: str, client_id: str, secret: str) -> "TokenCredential":
    from azure.identity import ClientSecretCredential

    try:
        return ClientSecretCredential(tenant, client_id, secret)
    except ValueError as error:
        raise Fail(f"The service principal is not valid: {error}", "SignInFailed") from None


def _new_token(identity: "TokenCredential", scope: str) -> "AccessToken":
    from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

    try:
        return identity.get_token(scope)
    except AzureError as error:
        problem = f"Could not sign in to Azure for {scope}: {redact(str(error))[:600]}"
        # azure-identity reports a network fault as a refusal, with the fault as its cause.
        unreachable = (ServiceRequestError, ServiceResponseError)
        if isinstance(error, unreachable) or isinstance(error.__cause__, unreachable):
            raise Transient(problem, "SignInFailed") from None
        advice = "Check the identity's settings." if on_azure() else "On your own machine, run `az login`."
        raise Fail(f"{problem}\n{advice}", "SignInFailed") from None
