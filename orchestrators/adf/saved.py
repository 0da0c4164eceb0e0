"""Offers the pipelines that were saved through ADF's management API to the project."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

from headrace.adf.bundle import read_bundle
from headrace.adf.definitions import Document
from headrace.adf.library import Library, NamedFactory
from headrace.adf.saved import Definitions
from headrace.core.errors import Fail
from headrace.core.outages import running, shielded
from headrace.engine.authoring.activity import internal_activity
from headrace.engine.authoring.parameters import Parameter
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.authoring.project import pipeline_named
from headrace.engine.runtime.steps import tracked
from orchestrators.adf.pipelines import JsonPipeline, Root


class SavedPipelines:
    """A source of pipelines for the project. It reads the state store."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._made: tuple[Definitions, list[JsonPipeline]] = ({}, [])

    def __call__(self) -> Iterator[Pipeline[..., Any]]:
        log = self._library.saved
        if running.get() != "pipeline":
            yield from self._pipelines(log.current())
            return
        # A replay must find each name again, so deleted ones count. The store is read only for a new name.
        yield from _deferred(log.known)
        yield from _deferred(shielded(log.current)())

    def _pipelines(self, definitions: Definitions) -> list[JsonPipeline]:
        made_from, pipelines = self._made
        if made_from is not definitions:
            in_use = self._library.in_use(definitions)
            names = {saved.key.factory.casefold(): saved.key.factory for saved in in_use if saved.listed}
            factories = {name: self._library.factory(definitions, name) for name in names.values()}
            pipelines = [
                _pipeline(listed, document, factory, name)
                for name, factory in factories.items()
                for listed, document in factory.settled_pipelines().items()
            ]
            self._made = (definitions, pipelines)
        return pipelines


def _pipeline(name: str, document: Document, source: NamedFactory, factory_name: str | None) -> JsonPipeline:
    pipeline = JsonPipeline(name, document, source)
    pipeline.factory = factory_name
    return pipeline


def _deferred(definitions: Definitions) -> Iterator["_Deferred"]:
    return (_Deferred(saved.listed) for saved in definitions.values() if saved.listed)


class _Deferred(Pipeline[..., Any]):
    """A saved pipeline as pipeline code sees it.

    A call fetches the definition in an activity, so that an edit or a delete cannot change a replay.
    """

    @property
    def parameters(self) -> Sequence[Parameter]:
        return ()

    def __call__(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        return self._once_fetched(lambda pipeline: pipeline(*args, **kwargs))

    def start(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, str]:
        return self._once_fetched(lambda pipeline: pipeline.start(*args, **kwargs))

    def _once_fetched[T](
        self, use: Callable[[JsonPipeline], Coroutine[Any, Any, T]]
    ) -> Coroutine[Any, Any, T]:
        async def call(*_: object) -> T:
            root, factory_name = await _fetch_saved(self.name)
            bundle = read_bundle(root.text)
            source = NamedFactory(bundle.names, bundle.names)
            pipeline = _pipeline(root.name, bundle.plans[root.name].document, source, factory_name)
            pipeline.chosen = self.chosen
            return await use(pipeline)

        return tracked(self.name, call)


@internal_activity
def _fetch_saved(name: str) -> tuple[Root, str | None]:
    pipeline = pipeline_named(name)
    if not isinstance(root := pipeline.definition(), Root):
        raise Fail(f"'{name}' was a saved pipeline when it was called, and is now Python.", "CodeChanged")
    return root, pipeline.factory
