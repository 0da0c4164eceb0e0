"""The shipped pipelines, one to a file. A file added here is a pipeline of the app too."""

from pathlib import Path

from headrace.engine.authoring import loading
from headrace.engine.authoring.project import Project
from headrace.triggers.collection import Triggers
from orchestrators.adf import add_factory, json_pipelines, load_factory


def load(project: Project, folder: Path) -> None:
    """Add the folder's pipelines and triggers to the project or, if it has no pipelines, the shipped ones."""
    loading.load_own_pipelines(project, folder)
    factory = load_factory(folder)
    if not (project.deployed or project.broken or json_pipelines(factory)):
        loading.load_package(project, __name__, Path(__file__).parent)
    project.add_part(Triggers(project.deployed.values()))
    add_factory(project, factory)
