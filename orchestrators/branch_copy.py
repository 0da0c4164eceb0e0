"""ADF's branching tutorial: copy, then send one message on success and another on failure."""

from activities import copy, notify
from headrace import FileArrival, Files, Run, StepFailed, Trigger, pipeline
from headrace.http.app_settings import setting

_WATCHED, _SINK, _RECEIVER = (setting(f"branch_copy_{name}") for name in ("source", "sink", "receiver"))


def _for_file(trigger: Trigger) -> dict[str, object]:
    assert trigger.file
    subfolder = Files.escape(trigger.file.folder.partition("/")[2])
    return {"source": trigger.file.dataset.path, "sink": f"{_SINK}/{subfolder}/", "receiver": _RECEIVER}


@pipeline(triggers=[FileArrival(_WATCHED, parameters=_for_file)] if _WATCHED and _SINK and _RECEIVER else [])
async def branch_copy(run: Run, source: str, sink: str, receiver: str, name_by_run_id: bool = False) -> int:
    """Copy a folder and say how it went."""
    target = f"{sink.rstrip('/')}/{run.id}.txt" if name_by_run_id else sink
    try:
        copied = await copy(Files(source), Files(target))
    except StepFailed as failure:
        await notify(receiver, "Copy failed", failure.message, connection="notify_failure", template="status")
        raise
    written = str(copied.data_written)
    await notify(receiver, "Copy succeeded", written, connection="notify_success", template="status")
    return copied.data_written
