"""Decides what a package holds, and what would go wrong with it."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from headrace.core.errors import Fail
from headrace.engine.values import sealing_keys
from headrace.local.checking import check_project
from headrace.local.host_json import check_host_json, host_json_of, read_text
from headrace.local.project import project_settings, read_settings
from headrace.packaging import contents, secrets
from headrace.packaging.contents import Contents
from headrace.packaging.requirements import LOCAL_ONLY, Requirements, requirements_for

_USES_SQL = re.compile(r"\b[Ss]ql\(|Sql\w*(Source|Sink)\b|SqlServerStoredProcedure")
_SQL_DRIVERS = {
    "mssql-python",
    "pyodbc",
    "pymssql",
    "psycopg",
    "psycopg2",
    "psycopg2-binary",
    "pymysql",
    "oracledb",
}
_FOR_LOCALES = {"babel"}
"""Large, and used only by ADF's expressions."""
_MOST_NAMED = 10


@dataclass(frozen=True)
class Package:
    files: dict[str, bytes]
    project_files: list[str]
    pipelines: list[str]
    warnings: list[str]


def gather_package(project: Path, *, include: Iterable[Path] = (), allow_secrets: bool = False) -> Package:
    try:
        return _gather(project.resolve(), include, allow_secrets)
    except OSError as error:
        raise Fail(
            f"Cannot read {error.filename}: {error.strerror}. Repair or remove it.", "CannotRead"
        ) from None


def _gather(project: Path, include: Iterable[Path], allow_secrets: bool) -> Package:
    report = check_project(project, {})
    if problems := check_host_json(host_json_of(project)).problems:
        raise Fail(" ".join(problems), "AppBroken")
    app, adf = contents.app_files(), contents.adf_files(project)
    own = {
        name: file
        for name, file in (contents.code_files(project, include) | adf).items()
        if file != app.get(name)
    }
    if taken := [name for name in own if name.partition("/")[0] in contents.APP_PARTS]:
        raise Fail(f"The project's {taken[0]} would stand among Headrace's own files. Move it.", "NameTaken")
    imported = contents.imported_modules(own)
    unwanted = LOCAL_ONLY if adf else LOCAL_ONLY | _FOR_LOCALES
    requirements = requirements_for(project, unwanted - imported.keys())
    own_and_host = {**own, "host.json": host_json_of(project)}
    if not allow_secrets:
        _refuse_secrets(project, own_and_host, requirements)
    files = {name: file.read_bytes() for name, file in (app | own_and_host).items()}
    warnings = [
        *(
            f"{each['name']} cannot run: {each['problems'][0]}"
            for each in report["pipelines"]
            if each["problems"]
        ),
        *report["problems"],  # A trigger may only lack a setting that Azure has.
        *report["warnings"],
        *_missing_packages(own, imported, requirements.names),
    ]
    if not own:
        warnings.append(f"{project} has no pipelines of its own, so the package holds the shipped ones.")
    return Package(
        files={**files, "requirements.txt": requirements.text.encode()},
        project_files=sorted(own),
        pipelines=[each["name"] for each in report["pipelines"] if each["runnable"]],
        warnings=warnings,
    )


def _refuse_secrets(project: Path, files: Contents, requirements: Requirements) -> None:
    with project_settings(project):
        keys = [key.decode(errors="replace") for key in sealing_keys.in_files()]
    settings = read_settings(project)
    places = [place for name, file in files.items() for place in secrets.secrets_in(name, file, settings)]
    places += [f"{name} (the sealing key)" for name, file in files.items() if secrets.holds_any(file, keys)]
    places += ["requirements.txt"] if secrets.is_credential(requirements.text) else []
    if places := list(dict.fromkeys(places)):
        more = f" and {len(places) - _MOST_NAMED:,} more" if places[_MOST_NAMED:] else ""
        raise Fail(
            f"The package would hold what looks like a secret, in {', '.join(places[:_MOST_NAMED])}{more}. "
            "Move each into an app setting or Key Vault. If none is one, pass --allow-secrets.",
            "SecretInProject",
        )


def _missing_packages(own: Contents, imported: dict[str, str], required: set[str]) -> Iterator[str]:
    present = {name.partition("/")[0].removesuffix(".py") for name in (*own, *contents.APP_PARTS)}
    if foreign := sorted(imported.keys() - present - sys.stdlib_module_names):
        providers = metadata.packages_distributions()
        for module in foreign:
            names = providers.get(module, [module])
            if not required & set(map(canonicalize_name, names)):
                yield f"{imported[module]} imports {module}. Add {names[0]} to requirements.txt."
    if not required & _SQL_DRIVERS and any(_USES_SQL.search(read_text(file)) for file in own.values()):
        yield (
            "The pipelines use SQL, and the package has no driver. Add mssql-python or psycopg[binary] "
            "to the project's requirements.txt."
        )
