"""The ways in which a request can prove who sends it."""

from base64 import b64encode
from dataclasses import dataclass, field

from headrace.core.redaction import keep_secret
from headrace.http import identity
from headrace.http.app_settings import Setting


def text_of(value: object) -> str:
    """A setting's value, or any other value as text."""
    return value.read() if isinstance(value, Setting) else str(value)


@dataclass(frozen=True)
class Basic:
    """HTTP basic authentication with a `user` and a `password`, for `auth`.

    Example:
        Basic("etl", Setting("SHOP_PASSWORD"))
    """

    user: str | Setting
    password: str | Setting = field(repr=False)

    def authorization(self) -> str:
        password = text_of(self.password)
        encoded = b64encode(f"{text_of(self.user)}:{password}".encode()).decode()
        keep_secret(password)
        keep_secret(encoded)
        return f"Basic {encoded}"


@dataclass(frozen=True)
class Bearer:
    """A `token` that you already have, for `auth`.

    Example:
        Bearer(Setting("SHOP_TOKEN"))
    """

    token: str | Setting = field(repr=False)

    def authorization(self) -> str:
        token = text_of(self.token).strip()
        keep_secret(token)
        return f"Bearer {token}"


@dataclass(frozen=True)
class ManagedIdentity:
    """The app's own token for `resource`, for `auth`. `client_id` picks a user-assigned identity.

    Example:
        ManagedIdentity("https://management.azure.com")
    """

    resource: str
    client_id: str | Setting | None = None

    def authorization(self) -> str:
        app = identity.app_identity(text_of(self.client_id) if self.client_id else None)
        return f"Bearer {identity.access_token(app, self.resource)}"


@dataclass(frozen=True)
class ServicePrincipal:
    """A token for `resource`, for `auth`, from the Entra application `client_id` in `tenant` with `secret`.

    Example:
        ServicePrincipal("api://orders", Setting("TENANT"), Setting("CLIENT_ID"), Setting("CLIENT_SECRET"))
    """

    resource: str
    tenant: str | Setting
    client_id: str | Setting
    secret: str | Setting = field(repr=False)

    def authorization(self) -> str:
        app = identity.service_principal(text_of(self.tenant), text_of(self.client_id), text_of(self.secret))
        return f"Bearer {identity.access_token(app, self.resource)}"


type Auth = Basic | Bearer | ManagedIdentity | ServicePrincipal
