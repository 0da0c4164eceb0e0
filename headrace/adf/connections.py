"""Turns the linked services of stores into connections."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from headrace.adf.options import Unsupported
from headrace.adf.services import LinkedService, as_written
from headrace.core import settings
from headrace.datasets.connection import Resolved
from headrace.stores.connections import Service, resolve

STORAGE_TYPES = ("AzureBlobStorage", "AzureBlobFS", "AzureStorage", "AzureTableStorage", "FileServer")
SQL_SERVER_TYPES = ("AzureSqlDatabase", "SqlServer", "AzureSqlMI", "AmazonRdsForSqlServer", "AzureSqlDW")
POSTGRES_TYPES = ("AzurePostgreSql", "PostgreSql", "PostgreSqlV2")

_STORAGE_ADDRESSES = ("connectionString", "sasUri", "serviceEndpoint", "url", "containerUri", "host")
_SQL_SERVER_FIELDS = {
    "server": "Server",
    "database": "Database",
    "userName": "User ID",
    "password": "Password",
    **{key: key for key in ("encrypt", "trustServerCertificate", "hostNameInCertificate", "connectTimeout")},
    **{key: key for key in ("applicationIntent", "multiSubnetFailover", "integratedSecurity")},
}
_POSTGRES_KEYWORDS = {
    "host": "server",
    "uid": "username",
    "userid": "username",
    "user": "username",
    "pwd": "password",
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


def _offline_stand_in(service: LinkedService, default: str, scheme: str) -> Resolved:
    """A setting is followed only to a file on this machine, since even localhost may be a tunnel."""
    for candidate in (service, LinkedService(default, "")):
        if as_written(candidate.setting_name()).strip().startswith(scheme):
            return Resolved(service.name, candidate.override() or "")
    path = settings.local_default(default, "sql.db" if default == "sql" else default).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    return Resolved(service.name, f"sqlite:///{path}" if default == "sql" else path.as_uri())


@dataclass(frozen=True)
class StorageConnection:
    linked: LinkedService
    service: Service = "blob"

    def __post_init__(self) -> None:
        if settings.offline():
            return
        self.linked.require_type(*STORAGE_TYPES)
        self.linked.principal()

    @property
    def _by_identity(self) -> str | None:
        """The name under which the Functions host's own settings for an identity describe it."""
        keys = (f"{self.service}ServiceUri", "accountName")
        names = (self.linked.setting_name(key).rpartition("__")[0] for key in keys if self.linked.is_set(key))
        return next(names, None)

    def require_settings(self) -> None:
        linked = self.linked
        if settings.offline() or linked.is_set() or self._by_identity:
            return
        if linked.type.lower() != "fileserver":
            linked.require_readable(*_STORAGE_ADDRESSES)
        elif not (
            linked.is_set("host")
            or "@" in linked.options.text("host")
            or Path(linked.options.text("host")).is_absolute()
        ):
            raise linked.needs_setting("a folder that is not a path on this machine, such as file:/mnt/share")

    def resolve(self) -> Resolved:
        linked = self.linked
        if settings.offline():
            return _offline_stand_in(linked, "storage", "file:")
        self.require_settings()
        if value := linked.override():
            return (
                self._at_address(value, own_secrets=False)
                if "://" in value[:8]
                else Resolved(linked.name, value)
            )
        if name := self._by_identity:
            return resolve(name, self.service)
        if linked.type.lower() == "fileserver":
            if not (folder := Path(linked.get("host"))).is_absolute():
                raise linked.needs_setting(
                    "a folder that is not a path on this machine, such as file:/mnt/share"
                )
            return Resolved(linked.name, folder.as_uri())
        if not linked.has("connectionString"):
            return self._at_address(
                linked.get(next(filter(linked.has, _STORAGE_ADDRESSES))), own_secrets=True
            )
        text = linked.get("connectionString").rstrip(";")
        return Resolved(
            linked.name,
            f"{text};AccountKey={linked.secret('accountKey')}" if linked.has("accountKey") else text,
        )

    def _at_address(self, address: str, *, own_secrets: bool) -> Resolved:
        linked, url = self.linked, urlsplit(address)
        if url.scheme == "file":
            return Resolved(linked.name, address)
        # An emulator has the account in its path. Elsewhere that is a container, which the dataset names.
        is_emulator = url.port not in (None, 443)
        account = (
            url.path.strip("/").partition("/")[0] if is_emulator else (url.hostname or "").partition(".")[0]
        )
        root = f"{url.scheme}://{url.netloc}" + f"/{account}" * is_emulator

        def has(key: str) -> bool:
            return linked.has(key) if own_secrets else linked.is_set(key)

        if signature := url.query or (has("sasToken") and linked.secret("sasToken").lstrip("?")):
            return Resolved(linked.name, f"{root}?{signature}")
        if has("accountKey"):
            endpoint = f"{self.service.title()}Endpoint={re.sub(r'[.]dfs[.]', '.blob.', root, count=1)}"
            return Resolved(
                linked.name, f"AccountName={account};AccountKey={linked.secret('accountKey')};{endpoint}"
            )
        is_anonymous = linked.options.text("authenticationType").lower() == "anonymous" or linked.has(
            "sasUri"
        )
        return Resolved(linked.name, root, None if is_anonymous and own_secrets else linked.credential())


@dataclass(frozen=True)
class SqlConnection:
    linked: LinkedService

    def __post_init__(self) -> None:
        if settings.offline():
            return
        self.linked.require_type(*SQL_SERVER_TYPES, *POSTGRES_TYPES)
        if self.linked.is_set():
            return
        self.linked.principal()
        self.linked.options.refuse("alwaysEncryptedSettings", "sslCertificate")

    def require_settings(self) -> None:
        linked = self.linked
        if settings.offline() or linked.is_set():
            return
        linked.require_readable("connectionString", "server")
        if linked.has("userName") and linked.options.text("authenticationType").lower() in ("windows", ""):
            is_windows = "integratedsecurity=true" in linked.options.text("connectionString").lower().replace(
                " ", ""
            )
            if is_windows or linked.options.has("authenticationType"):
                raise linked.needs_setting("a Windows account, which the app cannot sign in as")

    def resolve(self) -> Resolved:
        linked = self.linked
        if settings.offline():
            return _offline_stand_in(linked, "sql", "sqlite:")
        self.require_settings()
        if value := linked.override():
            return Resolved(linked.setting_name(), value)
        text = linked.get("connectionString") if linked.has("connectionString") else ""
        if re.match(r"[\w+]+://", text):
            return Resolved(linked.setting_name(), text)
        if linked.type.lower() in map(str.lower, POSTGRES_TYPES):
            return self._postgres(text)
        fields = [
            (keyword, linked.get(key)) for key, keyword in _SQL_SERVER_FIELDS.items() if linked.has(key)
        ]
        pairs = [f"{keyword}={{{value.replace('}', '}}')}}}" for keyword, value in fields]
        # With neither a user nor a credential, the connection signs in as the app.
        credential = linked.credential() if linked.principal() or linked.is_set("clientId") else None
        return Resolved(linked.setting_name(), ";".join([text.rstrip("; "), *pairs]).lstrip(";"), credential)

    def _postgres(self, text: str) -> Resolved:
        from headrace.stores.sql.sqlserver_login import pairs_in

        linked = self.linked
        written = {key.replace(" ", "").lower(): value for key, value in pairs_in(linked.name, text)}
        parts = {_POSTGRES_KEYWORDS.get(key, key): value for key, value in written.items()}
        keys = ("server", "port", "database", "username", "password", "sslMode", "schema")
        parts |= {key.lower(): linked.get(key) for key in keys if linked.has(key)}
        mode = parts.get(
            "sslmode", "require" if parts.get("encryptionmethod", "0") != "0" else "prefer"
        ).lower()
        query = {
            "sslmode": _SSL_MODES[int(mode)]
            if mode in tuple("012345")
            else re.sub("^verify-?", "verify-", mode)
        }
        if schema := parts.get("schema"):
            query["options"] = f"-csearch_path={schema}"
        user, password, database = (
            quote(parts.get(key, ""), safe="") for key in ("username", "password", "database")
        )
        host = f"{parts.get('server', '')}:{parts.get('port', 5432)}"
        url = f"postgresql://{user}{':' * bool(password)}{password}@{host}/{database}?{urlencode(query)}"
        by_identity = not password and (linked.principal() or "postgres.database.azure" in host)
        return Resolved(linked.setting_name(), url, linked.credential() if by_identity else None)

    def refuse_writes(self) -> None:
        """A step that writes keeps a ledger table, in a form that Synapse pools do not have."""
        if self.linked.type.lower() == "azuresqldw" and not self.linked.is_set():
            raise Unsupported(f"Writing to the Synapse SQL pool '{self.linked.name}'")
