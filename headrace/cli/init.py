"""`headrace init`."""

from importlib.util import find_spec
from pathlib import Path

import click

from headrace.cli import common
from headrace.core.errors import Fail

_STARTER = Path(__file__).with_name("starter")
# Each file of a new project, with its template. Under their own names, tools would act on the templates.
_FILES = {
    "pipelines/load_orders.py": "load_orders.py.txt",
    "tests/test_load_orders.py": "test_load_orders.py.txt",
    ".headrace/storage/inbox/orders.csv": "orders.csv",
    "local.settings.json": "settings.txt",
    "requirements.txt": "requirements.txt",
    "pytest.ini": "pytest.txt",
    ".gitignore": "gitignore.txt",
}


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), required=False)
@common.project_option
@common.reports_errors
def init(folder: Path | None, project: Path) -> None:
    """Start a project with one pipeline, its test and sample data. No file is overwritten."""
    folder = project / folder if folder else project
    for name, template in _FILES.items():
        is_new = _create(folder / name, (_STARTER / template).read_bytes())
        click.echo(f"  {'created' if is_new else 'kept   '}  {name}")
    ignored = (folder / ".gitignore").read_bytes()
    if exposed := [name for name in ("local.settings.json", ".headrace") if name.encode() not in ignored]:
        click.echo(f"Warning: add {' and '.join(exposed)} to .gitignore, or git may get secrets.", err=True)
    click.secho("\nNext", bold=True)
    commands = [] if folder.resolve() == Path.cwd() else [f"cd {common.quoted(folder)}"]
    commands += [
        "headrace run load_orders",
        *([] if find_spec("pytest") else ["pip install pytest"]),
        "pytest",
    ]
    for command in [*commands, "headrace serve"]:
        click.echo(f"  {command}")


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
