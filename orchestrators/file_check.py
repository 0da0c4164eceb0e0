"""Lists a folder and fails with a code and a message of its own."""

from activities import get_metadata
from headrace import Fail, Files, Run, Schedule, pipeline
from headrace.http.app_settings import setting

_WHEN = setting("file_check_schedule")
_ZONE = setting("file_check_time_zone") or "UTC"


@pipeline(triggers=[Schedule(_WHEN, _ZONE)] if _WHEN else [])
async def file_check(run: Run, folder: str = "dev/temp", name: str = "Azure File 1.xlsx") -> int:
    """Fail unless the folder has a file of that name, and give its size."""
    listing = await get_metadata(Files(folder))
    for item in listing.child_items:
        if item.name == name and item.type == "File":
            return item.size
    raise Fail(f"The file '{name}' is missing from {folder}.", code="500")
