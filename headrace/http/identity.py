"""The one place that decides who the app is to Azure, and gets its tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from headrace.core.errors import Fail, Transient
from headrace.core.redaction import keep_secret, redact
from headrace.core.settings import offline, on_azure
from headrace.http.app_settings import Setting, setting

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

_injected: list["TokenCredential"] = []


def credential(connection: str) -> "TokenCredential":
    """The identity that settings such as `CONNECTION__clientId` name, as they do for bindings."""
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
    return _stand_in() or _own_identity(bool(kind) or on_azure(), setting(f"{connection}__clientId"))


def app_identity(client_id: str | None = None) -> "TokenCredential":
    """The app's managed identity on Azure; elsewhere, whoever is signed in on this machine."""
    return _stand_in() or _own_identity(on_azure(), client_id)


def service_principal(tenant: str, client_id: str, secret: str) -> "TokenCredential":
    keep_secret(secret)
    return _stand_in() or _principal(tenant, client_id, secret)


def access_token(identity: "TokenCredential", resource: str) -> str:
    """A token for a resource such as `https://vault.azure.net`, reused until it nears its end."""
    scope = resource if resource.endswith("/.default") else f"{resource}/.default"
    token = _token(identity, scope)
    keep_secret(token)
    return token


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
def _own_identity(managed: bool, client_id: str | None) -> "TokenCredential":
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


@lru_cache(maxsize=256)
def _token_provider(identity: "TokenCredential", scope: str) -> Callable[[], str]:
    from azure.identity import get_bearer_token_provider

    return get_bearer_token_provider(identity, scope)


def _token(identity: "TokenCredential", scope: str) -> str:
    from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

    try:
        return _token_provider(cast(Any, identity), scope)()
    except AzureError as error:
        problem = f"Could not sign in to Azure for {scope}: {redact(str(error))[:600]}"
        # azure-identity reports a network fault as a refusal, with the fault as its cause.
        unreachable = (ServiceRequestError, ServiceResponseError)
        if isinstance(error, unreachable) or isinstance(error.__cause__, unreachable):
            raise Transient(problem, "SignInFailed") from None
        advice = "Check the identity's settings." if on_azure() else "On your own machine, run `az login`."
        raise Fail(f"{problem}\n{advice}", "SignInFailed") from None
