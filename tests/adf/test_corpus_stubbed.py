"""Runs every corpus pipeline that `check` calls runnable, with its data steps translated, then stubbed."""

import pytest

from headrace.adf.bundle import read_bundle
from headrace.adf.loading import load_factory
from headrace.adf.options import Unsupported
from headrace.local.app import App
from headrace.testing import Kit
from orchestrators.adf import controls, loops
from orchestrators.adf.activity_types import runner_for
from orchestrators.adf.built_in import BUILT_IN_TYPES
from orchestrators.adf.pipelines import json_pipelines
from tests.adf.documents import CORPUS, needs_corpus
from tests.adf.made_up import MadeUp

FOLDERS = sorted(folder for folder in CORPUS.glob("*") if folder.is_dir())
# What made-up data can lead to in ADF too. A Fail activity's own code is allowed as well.
DATA_FAULTS = {"InvalidTemplate", "InvalidDefinition", "BadRequest"}


def all_steps(run):
    for step in run.steps:
        yield step
        yield from all_steps(step.child) if step.child else ()


@needs_corpus
@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("flip", [False, True], ids=["as-written", "other-branches"])
def test_what_is_called_runnable_runs(folder, flip, tmp_path, monkeypatch, record_property):
    condition_of = controls.condition_of
    monkeypatch.setattr(controls, "condition_of", lambda *args: condition_of(*args) != flip)
    monkeypatch.setattr(loops, "condition_of", lambda *args: condition_of(*args) or True)
    App(client_binding=str)
    runnable = [each for each in json_pipelines(load_factory(folder)) if not each.findings().problems]
    faults, succeeded = [], 0
    for number, pipeline in enumerate(runnable):
        made_up = MadeUp(read_bundle(pipeline.definition().text).plans[pipeline.name])

        def stub(task, made_up=made_up):
            try:
                runner_for(task.type)(task)
            except Unsupported as refusal:
                if "The value '1' of" not in refusal.message:
                    raise
            return made_up.output(task.name)

        kit = Kit(folder, tmp_path / str(number))
        for kind in [each.name for each in BUILT_IN_TYPES if each.task]:
            kit.replace(kind, stub, required=False)
        run = kit.run(pipeline.name, made_up.parameters())
        succeeded += run.status == "Succeeded"
        steps = list(all_steps(run))
        allowed = DATA_FAULTS | {step.error.code for step in steps if step.type == "Fail" and step.error}
        errors = [each.error for each in (run, *steps) if each.error and each.error.code != "SeveralFailures"]
        faults += [(pipeline.name, error) for error in errors if error.code not in allowed]
        if errors:
            print("DATA", pipeline.name, [e for e in errors if e.code in DATA_FAULTS][:1])
    record_property("runs", f"{succeeded} of {len(runnable)} succeeded")
    print(f"RESULT {folder.name}: {succeeded} of {len(runnable)} succeeded")
    assert not faults
