"""One request to the management API."""

from dataclasses import dataclass

import azure.functions as func

from headrace.adf.options import Options
from headrace.engine.runtime.client import Client

PROVIDER = "Microsoft.DataFactory"


@dataclass(frozen=True)
class ApiRequest:
    request: func.HttpRequest
    client: Client
    subscription: str = ""
    group: str = ""
    factory: str = ""
    collection: str = ""
    """In lower case."""
    name: str = ""

    @property
    def query(self) -> Options:
        return Options(dict(self.request.params))

    @property
    def address(self) -> str:
        """Without the query, where a key may be."""
        return str(self.request.url).partition("?")[0]

    def factory_id(self, factory: str) -> str:
        # Factories' names are unique in all of Azure, so the rest is only given back.
        group = f"/subscriptions/{self.subscription}/resourceGroups/{self.group or 'headrace'}"
        return f"{group}/providers/{PROVIDER}/factories/{factory}"
