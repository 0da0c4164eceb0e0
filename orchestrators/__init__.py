"""The shipped pipelines, one to a file. A file added here is a pipeline of the app too."""

from pathlib import Path
from typing import Any

from headrace.adf.library import load_library
from headrace.adf.loading import load_factory
from headrace.core.settings import project_folder
from headrace.engine.authoring import catalog, loading
from headrace.engine.authoring.pipeline import Pipeline
from orchestrators.adf import json_pipelines


def load_pipelines() -> list[Pipeline[..., Any]]:
    """Fill the catalog with the project's own pipelines or, if it has none, with those in this folder."""
    catalog.reset()
    found = loading.load_project(project_folder())
    factory = load_factory(project_folder())
    written_as_json = json_pipelines(factory)
    if not (found or written_as_json or catalog.broken):
        found = loading.load_package(__name__, Path(__file__).parent)
    catalog.set_source("code", lambda: found)
    catalog.set_source("adf", lambda: written_as_json)
    load_library(factory, found)
    return found
