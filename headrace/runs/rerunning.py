"""Works out a rerun from a request: which run it goes on from, where it starts, and what it must ask."""

import time
from typing import Any
from uuid import uuid4

from headrace.core import clock, codec, settings
from headrace.core.errors import Fail, did_you_mean
from headrace.engine.authoring.project import pipeline_named
from headrace.engine.authoring.specs import make_spec
from headrace.engine.functions.execution import read_now
from headrace.engine.reruns import planning
from headrace.engine.reruns.decisions import Verdict
from headrace.engine.reruns.planning import Planner
from headrace.engine.reruns.questions import AFRESH, ALLOWANCES, OVERWRITE, Choice, Question, Request
from headrace.engine.reruns.tree import latest_rerun, load_tree
from headrace.engine.values.packing import Values
from headrace.state import LAST, Entry, records, state
from headrace.state.records import PlanRef, Repair, Rerun, RunRecord, RunSpec, StepRecord

_SECONDS_TO_RECORD_A_RUN = 3


class Proposal:
    """A rerun that has been planned, and not yet started."""

    def __init__(self, request: Request, asked: RunRecord, latest: RunRecord) -> None:
        """`latest` is the last rerun of the run that was asked for, or that run itself. Both have ended."""
        if unknown := set(request.allow) - set(ALLOWANCES):
            raise Fail(
                f"A rerun cannot allow {min(unknown)[:100]!r}. Choose from {', '.join(ALLOWANCES)}.",
                "InvalidOption",
            )
        if asked.summary.status == "Succeeded" and request.reuse and request.from_step is None:
            raise Fail(
                f"The run {request.run_id} has no failure to start at. Name the step to rerun from.",
                "RunSucceeded",
            )
        self.id = str(uuid4())
        self._request, self._earlier = request, latest
        from_step = _step_named(asked, request.from_step).id if request.from_step and request.reuse else None
        self.spec = self._spec(from_step)
        self._planner: Planner | None = None
        self.questions = _already_repaired(request, asked, latest)
        if self.questions:
            return
        if request.reuse:
            self._planner = Planner(latest, self.spec, read_now, from_step)
            self.questions = self._planner.questions
        elif OVERWRITE not in request.allow:
            self.questions = planning.questions_before_all(latest, self.spec)

    def _spec(self, from_step: str | None) -> RunSpec:
        request, old, summary = self._request, self._earlier.spec, self._earlier.summary
        pipeline = pipeline_named(old.pipeline)
        values = Values(old.group)
        names = {parameter.name for parameter in pipeline.parameters}
        given = {name: value for name, value in values.unpack(old.arguments).items() if name in names}
        spec = make_spec(
            pipeline,
            pipeline.check(given),
            codec.decode(old.trigger),
            values,
            factory=settings.factory_name(),
            seed=old.seed if request.reuse else self.id,
            salt=uuid4().hex,
            created=clock.seconds(),
        )
        spec.rerun = Rerun(of=summary.id, from_step=from_step)
        if old.waited_for:  # What its parent has written since is as much in the way as any other run's.
            since = summary.end
        else:
            since = (old.repair and old.repair.since) or summary.start or old.created
            spec.lineage = old.lineage or summary.id
        spec.repair = Repair(self.id, request.allow, None if OVERWRITE in request.allow else since)
        spec.repair.guards_reads = old.waited_for or bool(old.repair and old.repair.guards_reads)
        if request.reuse:
            spec.seen_as, spec.parent_seen_as = old.seen_as or summary.id, old.parent_seen_as or old.parent
            spec.parent_pipeline = old.parent_pipeline
        return spec

    def preview(self) -> dict[str, Any]:
        if self._planner:
            steps = self._planner.preview()
        else:
            work = [node for node in load_tree(self._earlier, Values(self.spec.group)).walk() if node.is_work]
            again = {} if self._request.reuse else dict.fromkeys(work, Verdict.CHOSEN.value)
            steps = planning.preview_of(again, len(again))
        questions = list(map(self._request.view, self.questions))
        return {"rerunOf": self._earlier.summary.id, **steps, "questions": questions}

    def commit(self) -> None:
        """Store the plan, and become the one rerun of the earlier run. Raises Fail if another was first."""
        if self._planner:
            self._planner.store()
            self.spec.plan = PlanRef(self._planner.id)
        partition = records.partition_of(self._earlier.summary.id)
        claim = Entry(records.LATEST_RERUN, self.id.encode())
        while not state().insert(partition, claim):
            if (first := state().get(partition, claim.key)) is None:
                continue
            if _has_started(first.body.decode()):
                raise Fail(
                    f"The run {self._request.run_id} is being rerun already, as {first.body.decode()}.",
                    "RunUnfinished",
                )
            if state().replace(partition, claim._replace(version=first.version)):
                return

    def withdraw(self) -> None:
        """After a start that failed."""
        if records.load_run(self.id) is None:
            state().delete(records.partition_of(self._earlier.summary.id), [records.LATEST_RERUN])


def _has_started(run_id: str) -> bool:
    """False if whoever claimed the rerun died before recording it."""
    deadline = time.monotonic() + _SECONDS_TO_RECORD_A_RUN
    while records.load_run(run_id) is None:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _already_repaired(request: Request, asked: RunRecord, latest: RunRecord) -> list[Question]:
    if not request.reuse:
        return []
    if latest is not asked and latest.summary.status == "Succeeded":
        message = f"The run {request.run_id} has been repaired already, by {latest.summary.id}."
        later = [Choice("repeat that run from that step", run_id=latest.summary.id, keeps_step=True)]
        return [Question("repaired", message, [*later * bool(request.from_step), AFRESH])]
    if latest is not asked and request.from_step and latest.spec.seed != asked.spec.seed:
        message = f"The run {request.run_id} has been run afresh since, as {latest.summary.id}."
        return [Question("repaired", message, [Choice("go on from that run", run_id=latest.summary.id)])]
    if (parent := _parent_that_went_on(asked)) is None:
        return []
    message = f"The run that called it has gone on from it already, as {parent.summary.id}."
    go_on = [Choice("go on from that run", run_id=parent.summary.id)] * (parent.summary.status != "Succeeded")
    return [Question("repaired", message, [*go_on, AFRESH])]


def _parent_that_went_on(run: RunRecord) -> RunRecord | None:
    """A run that waited for this one, at any remove, and has since been rerun or retried."""
    while run.spec.rerun and (before := records.load_run(run.spec.rerun.of)):
        run = before
    created = run.spec.created
    while run.spec.waited_for and (parent := records.load_run(run.spec.parent or "")):
        latest = latest_rerun(parent)
        if latest is not parent or (parent.last_try and parent.last_try.start > created):
            return latest
        run = parent
    return None


def _step_named(run: RunRecord, wanted: str) -> StepRecord:
    """The step with that position, or the first of the run's last try with that name."""
    names: dict[str, None] = {}
    chosen = None
    last_try = f"{run.last_try.after}.{LAST}" if run.last_try else ""
    for step in records.load_steps(run.summary.id):
        if wanted == step.position:
            return step
        names[step.name] = None
        if wanted.casefold() != step.name.casefold() or step.position < last_try:
            continue
        chosen = chosen or step
        is_inside = f"{step.position}.".startswith(f"{chosen.position}.")
        if not is_inside and _ran_beside(step, chosen):
            raise Fail(
                f"Several steps called {step.name!r} ran side by side. Give the position of one, such as "
                f"{chosen.position}, or the name of the loop around them.",
                "StepAmbiguous",
            )
    if chosen:
        return chosen
    hint = did_you_mean(wanted, names) or " `headrace show` lists its steps."
    raise Fail(f"The run {run.summary.id} has no step {wanted[:200]!r}.{hint}", "StepNotFound")


def _ran_beside(step: StepRecord, chosen: StepRecord) -> bool:
    """Reused steps all take no time, so only the times of the run that took them tell."""
    return (step.seen_start or step.start) < (chosen.seen_end or chosen.end or chosen.start)
