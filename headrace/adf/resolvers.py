"""The ways of making a connection from a linked service's properties."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from headrace.adf.services import LinkedService, as_written
from headrace.core import settings
from headrace.datasets.connection import Resolved
from headrace.stores.connections import Service, resolve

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
_NOT_MOUNTED = "a folder that is not a path on this machine, such as file:/mnt/share"
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


@dataclass(frozen=True)
class Resolver(ABC):
    linked: LinkedService
    service: Service

    def require_supported(self) -> None:  # noqa: B027 (most have nothing to refuse)
        """Refuse a definition that cannot be used."""

    def require_settings(self) -> None:  # noqa: B027
        """Raise SettingNeeded for what neither the definition nor a setting gives. It does no I/O."""

    @abstractmethod
    def resolve(self) -> Resolved:
        """The connection, with its secrets. It is called inside an activity, after `require_settings`."""


class Offline(Resolver):
    """Replaces every other resolver in an offline run: all stores are then on this machine's disk."""

    def resolve(self) -> Resolved:
        is_sql = self.service == "sql"
        default, scheme = ("sql", "sqlite:") if is_sql else ("storage", "file:")
        # A setting is followed only to a file, since even localhost may be a tunnel.
        for candidate in (self.linked, LinkedService(default, "")):
            if as_written(candidate.setting_name()).strip().startswith(scheme):
                return Resolved(self.linked.name, candidate.override() or "")
        path = settings.local_default(default, "sql.db" if is_sql else default).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        return Resolved(self.linked.name, f"sqlite:///{path}" if is_sql else path.as_uri())


class Storage(Resolver):
    """An Azure storage account."""

    def require_supported(self) -> None:
        self.linked.principal()

    @property
    def _by_identity(self) -> str | None:
        """The name under which the Functions host's own settings for an identity describe it."""
        keys = (f"{self.service}ServiceUri", "accountName")
        names = (self.linked.setting_name(key).rpartition("__")[0] for key in keys if self.linked.is_set(key))
        return next(names, None)

    def require_settings(self) -> None:
        if not (self.linked.is_set() or self._by_identity):
            self._require_defined()

    def _require_defined(self) -> None:
        self.linked.require_readable(*_STORAGE_ADDRESSES)

    def resolve(self) -> Resolved:
        if value := self.linked.override():
            is_url = value.lower().startswith(("http://", "https://"))
            return self._at_address(value, own_secrets=False) if is_url else Resolved(self.linked.name, value)
        if name := self._by_identity:
            return resolve(name, self.service)
        return self._as_defined()

    def _as_defined(self) -> Resolved:
        linked = self.linked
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


class FileServer(Storage):
    """A file share, which has to be mounted on this machine."""

    def _require_defined(self) -> None:
        host = self.linked.options.text("host")
        if not (self.linked.is_set("host") or "@" in host or Path(host).is_absolute()):
            raise self.linked.needs_setting(_NOT_MOUNTED)

    def _as_defined(self) -> Resolved:
        if not (folder := Path(self.linked.get("host"))).is_absolute():
            raise self.linked.needs_setting(_NOT_MOUNTED)
        return Resolved(self.linked.name, folder.as_uri())


class SqlDatabase(Resolver):
    """What all databases share. A subclass spells the linked service's properties as a connection."""

    def require_supported(self) -> None:
        if not self.linked.is_set():
            self.linked.principal()
            self.linked.options.refuse("alwaysEncryptedSettings", "sslCertificate")

    def require_settings(self) -> None:
        linked = self.linked
        if linked.is_set():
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
        if value := linked.override():
            return Resolved(linked.setting_name(), value)
        text = linked.get("connectionString") if linked.has("connectionString") else ""
        if re.match(r"[\w+]+://", text):
            return Resolved(linked.setting_name(), text)
        return self._as_defined(text)

    @abstractmethod
    def _as_defined(self, text: str) -> Resolved:
        """`text` is the linked service's `connectionString`, if it has one."""


class SqlServer(SqlDatabase):
    def _as_defined(self, text: str) -> Resolved:
        linked = self.linked
        fields = [
            (keyword, linked.get(key)) for key, keyword in _SQL_SERVER_FIELDS.items() if linked.has(key)
        ]
        pairs = [f"{keyword}={{{value.replace('}', '}}')}}}" for keyword, value in fields]
        # With neither a user nor a credential, the connection signs in as the app.
        credential = linked.credential() if linked.principal() or linked.is_set("clientId") else None
        return Resolved(linked.setting_name(), ";".join([text.rstrip("; "), *pairs]).lstrip(";"), credential)


class Postgres(SqlDatabase):
    def _as_defined(self, text: str) -> Resolved:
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
