"""All of the app's definitions: those of the project, and those saved under each factory's name.

The project's appear in every factory and never depend on a saved one, so what is deployed does what
`headrace check` said of it. A saved definition may use the project's.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from headrace.adf.arm import KINDS
from headrace.adf.definitions import Document, Factory, Kind, at, global_parameters
from headrace.adf.masking import secure_parameters
from headrace.adf.saved import Definitions, Key, Saved, SavedLog
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.authoring.project import current_project


class Library:
    """The part of a Project that holds ADF's definitions. Saved ones are read when first asked for."""

    def __init__(self, project: Factory, code: Iterable[Pipeline[..., Any]]) -> None:
        self.saved = SavedLog()
        self.project = project
        self._code = list(code)

    @cached_property
    def deployed(self) -> Mapping[tuple[str, str], Document | Pipeline[..., Any]]:
        """The project's definitions, by collection and folded name."""
        files = {
            (collection, name.casefold()): document
            for collection, kind in KINDS.items()
            for name, document in self.project.listed(kind).items()
        }
        return {**files, **{("pipelines", each.name.casefold()): each for each in self._code}}

    def in_use(self, definitions: Definitions, factory: str | None = None) -> Iterator[Saved]:
        """What is saved, less what was deleted and what the project has since defined itself."""
        wanted = factory and factory.casefold()
        for key, saved in definitions.items():
            if saved.body is not None and wanted in (None, key.factory) and key[1:] not in self.deployed:
                yield saved

    def factory(self, definitions: Definitions, name: str) -> "NamedFactory":
        """What the pipelines that are saved under this name can refer to."""
        home = f"api/adf/{name}"
        documents, names = list(self.project.documents), {}
        for saved in self.in_use(definitions, name):
            key, properties = saved.key, at(saved.body, "properties") or {}
            if not key.collection:
                documents += global_parameters(at(properties, "globalParameters"), home, home)
                continue
            place = f"{home}/{key.collection}/{key.name}"
            document = Document(KINDS[key.collection], key.name, properties, place, home, saved.problem)
            documents.append(document)
            if saved.listed:
                names[document] = saved.listed
        return NamedFactory(documents, names)

    def secure_parameters(self, definitions: Definitions) -> set[str]:
        """The name of every SecureString parameter, since a caller may pass one a value as plain text."""
        return self._deployed_secure.union(*(each.secure_parameters for each in definitions.values()))

    @cached_property
    def _deployed_secure(self) -> set[str]:
        in_code = {
            each.name.lower() for pipeline in self._code for each in pipeline.parameters if each.secret
        }
        return in_code.union(*(secure_parameters(each.properties) for each in self.project.documents))


class NamedFactory(Factory):
    """A factory some of whose documents are listed under names that were settled elsewhere."""

    def __init__(self, documents: Iterable[Document], names: Mapping[Document, str]) -> None:
        super().__init__(documents)
        self._settled = names

    def listed_name(self, document: Document) -> str:
        return self._settled.get(document) or super().listed_name(document)

    def settled_pipelines(self) -> dict[str, Document]:
        return {name: each for each, name in self._settled.items() if each.kind is Kind.PIPELINE}


def name_in_app(definitions: Definitions, key: Key) -> str:
    """The name that a saved pipeline gets: its own, or `factory.name` if another factory has that."""
    name, old = key.name.casefold(), definitions.get(key.folded)
    if old and (old.body is not None or old.listed.casefold() != name):
        return old.listed
    if any(each.body is not None and each.listed.casefold() == name for each in definitions.values()):
        return f"{key.factory}.{key.name}"
    return old.listed if old else key.name


def library() -> Library:
    return current_project().part(Library)
