"""Starting, cancelling and rerunning runs."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

import grpc
import msgspec
from durabletask.client import OrchestrationStatus

from headrace import clock, settings
from headrace.engine import catalog, codec
from headrace.engine.client import Client
from headrace.engine.instance import CANCEL_EVENT, OrchestrationFailed
from headrace.engine.pipeline import Pipeline
from headrace.engine.reuse import is_at_or_after
from headrace.engine.run import Trigger
from headrace.engine.specs import make_spec
from headrace.engine.values import Values
from headrace.errors import Fail, did_you_mean
from headrace.runs import executing, records
from headrace.runs.launch import CLAIM_SECONDS, hand_over_if_dropped, launch
from headrace.runs.records import UNFINISHED, Error, Rerun, RunRecord
from headrace.state import LAST, Entry, state

_ENDED = (OrchestrationStatus.COMPLETED, OrchestrationStatus.FAILED, OrchestrationStatus.TERMINATED)
_LONGEST_STALL = 600


def start_run(
    client: Client,
    pipeline: Pipeline[..., Any],
    arguments: Mapping[str, Any],
    *,
    trigger: Trigger | None = None,
    run_id: str | None = None,
) -> tuple[str, bool]:
    """Check the arguments and start a run. Gives its id, and False if `run_id` had been started before."""
    checked = pipeline.check(arguments)
    run_id = run_id or str(uuid4())
    trigger = trigger or Trigger(time=clock.now())
    factory = settings.factory_name()
    spec = make_spec(
        pipeline, checked, trigger, Values(run_id), factory=factory, seed=run_id, created=clock.seconds()
    )
    return run_id, launch(client, run_id, spec)


def find_run(run_id: str) -> RunRecord:
    run = records.load_run(run_id) if re.fullmatch(r"[\w-]{1,100}", run_id, re.ASCII) else None
    if run is None:
        raise Fail(f"There is no run {run_id[:100]!r}. `headrace runs` lists the runs.", "RunNotFound")
    return run


def current_run(client: Client, run_id: str) -> RunRecord:
    """The run's record, put right if Durable ended the run behind its back, as a terminate does."""
    run = find_run(run_id)
    if run.summary.status not in UNFINISHED:
        return run
    durable = client.get_orchestration_state(run_id)
    if durable is None:
        hand_over_if_dropped(client, run_id)
    if durable is None or durable.runtime_status not in _ENDED:
        return run
    run = find_run(run_id)  # It may just have ended in the ordinary way.
    summary = run.summary
    if summary.status in UNFINISHED:
        executing.note_given_up(summary.group)
        summary.end = clock.seconds()
        if durable.failure_details is not None:
            summary.status = "Failed"
            summary.error = OrchestrationFailed.read(durable.failure_details.message)
        elif durable.runtime_status == OrchestrationStatus.TERMINATED:
            summary.status = "Cancelled"
            summary.error = Error(
                code="Cancelled", message="The run was terminated through Durable Functions."
            )
        else:
            reply = durable.get_output()
            run.output, summary.error = reply.get("output"), msgspec.convert(reply.get("error"), Error | None)
            failed = "Cancelled" if summary.error and summary.error.code == "Cancelled" else "Failed"
            summary.status = failed if summary.error else "Succeeded"  # type: ignore[assignment]
        records.store_run(run)
    return run


def recover_runs(client: Client, *, within_seconds: float = 7 * 86_400) -> None:
    """Start the runs whose starter died between recording them and handing them to Durable."""
    oldest = records.index_key(clock.seconds() - within_seconds)
    for entry in state().scan(records.INDEX, end=oldest, where={"status": "Queued"}):
        listed = records.decode_summary(entry.body)
        if clock.seconds() - listed.created <= CLAIM_SECONDS:
            continue
        run = records.load_run(listed.id)
        if run and run.summary.created == listed.created:
            hand_over_if_dropped(client, listed.id)
        elif run or clock.seconds() - listed.created > _LONGEST_STALL:
            state().delete(records.INDEX, [entry.key])  # Its starter died between the two writes.


def cancel_run(client: Client, run_id: str) -> None:
    """Ask a run to stop, with its loop shards and the children that it waits for. It starts no new step."""
    partition = records.partition_of(run_id)
    status = find_run(run_id).summary.status
    if status != "Queued":  # Looking at a queued run whose starter has died would start it.
        status = current_run(client, run_id).summary.status
    while (entry := state().get(partition, records.RUN)) and status in UNFINISHED:
        run = records.decode_run(entry.body)
        if (status := run.summary.status) in UNFINISHED:
            run.summary.status = "Canceling"
            if state().replace(partition, Entry(records.RUN, records.encode(run), version=entry.version)):
                _signal_cancel(client, run)
                return
    raise Fail(
        f"The run {run_id} has already ended as {status}, so there is nothing to cancel.", "RunFinished"
    )


def _signal_cancel(client: Client, run: RunRecord) -> None:
    summary = run.summary
    try:
        client.raise_orchestration_event(summary.id, CANCEL_EVENT)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.NOT_FOUND:  # It was never handed over, and now never will be.
            summary.status, summary.end = "Cancelled", clock.seconds()
            records.store_run(run)
        elif error.code() != grpc.StatusCode.FAILED_PRECONDITION:
            raise


def rerun(client: Client, run_id: str, *, from_step: str | None = None, reuse: bool = True) -> str:
    """Start a new run like an ended one, on today's code, and give its id.

    It reuses the steps that succeeded: all of them, or with `from_step` (a name or a position)
    those before that step, or without `reuse` none.
    """
    old = current_run(client, run_id)
    if old.summary.status in UNFINISHED:
        raise Fail(
            f"The run {run_id} is still {old.summary.status}. Wait for it, or cancel it.", "RunUnfinished"
        )
    _refuse_beside_children(client, run_id)
    if old.summary.status == "Succeeded" and reuse and from_step is None:
        raise Fail(
            f"The run {run_id} has no failure to start at. Name the step to rerun from.", "RunSucceeded"
        )
    pipeline = catalog.pipeline_named(old.spec.pipeline)
    values = Values(old.spec.group)
    names = {parameter.name for parameter in pipeline.parameters}
    given = {name: value for name, value in values.unpack(old.spec.arguments).items() if name in names}
    new_id = str(uuid4())
    spec = make_spec(
        pipeline,
        pipeline.check(given),
        codec.decode(old.spec.trigger),
        values,
        factory=settings.factory_name(),
        seed=old.spec.seed if reuse else new_id,
        created=clock.seconds(),
    )
    spec.rerun = Rerun(of=run_id, from_step=from_step and _position_of(run_id, from_step))
    spec.reuse_from = new_id if reuse else None
    launch(client, new_id, spec)
    return new_id


def _refuse_beside_children(client: Client, run_id: str) -> None:
    """A terminate or a broken replay leaves children going, whose remaining steps a rerun would double."""
    cut_off = {"status": ("InProgress", "Cancelled", "Failed")}
    for entry in state().scan(records.partition_of(run_id), records.STEP, records.STEP + LAST, cut_off):
        child = records.decode_step(entry.body).child
        if child and records.load_run(child):
            if (status := current_run(client, child).summary.status) in UNFINISHED:
                raise Fail(
                    f"Its child run {child} is still {status}. Wait for it, or cancel it.", "RunUnfinished"
                )
            _refuse_beside_children(client, child)


def _position_of(run_id: str, wanted: str) -> str:
    names: dict[str, None] = {}
    chosen = None
    for step in records.load_steps(run_id):
        names[step.name] = None
        if wanted == step.position:
            return wanted
        if wanted.casefold() != step.name.casefold():
            continue
        chosen = chosen or step
        if not (is_at_or_after(step, chosen) or step.position.startswith(chosen.position + ".")):
            raise Fail(
                f"Several steps called {step.name!r} ran side by side. Give the position of one, such as "
                f"{chosen.position}, or the name of the loop around them.",
                "StepAmbiguous",
            )
    if chosen:
        return chosen.position
    hint = did_you_mean(wanted, names) or " `headrace show` lists its steps."
    raise Fail(f"The run {run_id} has no step {wanted[:200]!r}.{hint}", "StepNotFound")
