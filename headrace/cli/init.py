"""`headrace init`."""

import json
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import click

from headrace.cli import common
from headrace.core.errors import Fail
from headrace.local.project import refuse_name_clash

_STARTER = Path(__file__).with_name("starter")
# Each file of a new project, with its template. Under their own names, tools would act on the templates.
_FILES = {
    "pipelines/load_orders.py": "load_orders.py.txt",
    "tests/test_load_orders.py": "test_load_orders.py.txt",
    ".headrace/storage/inbox/orders.csv": "orders.csv",
    "local.settings.json": "settings.txt",
    "pyproject.toml": "pyproject.txt",
    "pytest.ini": "pytest.txt",
    ".gitignore": "gitignore.txt",
}
# With no source at all, uv would install whatever has the name on PyPI.
_NO_SOURCE = '{ path = "PATH/TO/A/CLONE/OR/WHEEL" }'


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), required=False)
@common.project_option
@common.reports_errors
def init(folder: Path | None, project: Path) -> None:
    """Start a project with one pipeline, its test and sample data. No file is overwritten."""
    folder = project / folder if folder else project
    refuse_name_clash(folder)
    source = _source_of_headrace()
    for name, template in _FILES.items():
        content = (_STARTER / template).read_bytes().replace(b"$source", (source or _NO_SOURCE).encode())
        is_new = _create(folder / name, content)
        click.echo(f"  {'created' if is_new else 'kept   '}  {name}")
    ignored = (folder / ".gitignore").read_bytes()
    if exposed := [name for name in ("local.settings.json", ".headrace") if name.encode() not in ignored]:
        click.echo(f"Warning: add {' and '.join(exposed)} to .gitignore, or git may get secrets.", err=True)
    if source is None:
        click.echo(
            "Warning: before you use uv, say where Headrace is in pyproject.toml's [tool.uv.sources].",
            err=True,
        )
    click.secho("\nNext", bold=True)
    commands = [] if folder.resolve() == Path.cwd() else [f"cd {common.quoted(folder)}"]
    commands += [
        "headrace run load_orders",
        *([] if find_spec("pytest") else ["pip install pytest"]),
        "pytest",
    ]
    for command in [*commands, "headrace serve"]:
        click.echo(f"  {command}")
    click.echo("To use another library, `uv add NAME`, and then begin these commands with `uv run`.")


def _source_of_headrace() -> str | None:
    """Where this copy was installed from, which the installer recorded (PEP 610), as a source for uv."""
    origin = json.loads(metadata.distribution("headrace").read_text("direct_url.json") or "{}")
    match origin:
        case {"url": url, "vcs_info": {"commit_id": commit}}:
            source = {"git": url, "rev": commit}
        case {"url": url} if url.startswith("file:"):
            source = {"path": url2pathname(urlsplit(url).path)}
            if not Path(source["path"]).exists():
                return None
            if origin.get("dir_info", {}).get("editable"):
                source["editable"] = True
        case {"url": url}:
            source = {"url": url}
        case _:
            return None
    fields = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in source.items())
    return f"{{ {fields} }}"


def _create(path: Path, content: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() or path.is_symlink():
            return False
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise Fail(f"Cannot create {path}: {error.strerror}. Choose another folder.", "CannotWrite") from None
    return True
