from datetime import datetime

from headrace.core import clock, codec
from headrace.state import records, state
from headrace.triggers.functions import tick
from tests.support.processes import wait_until


def runs(pipeline=None):
    """The stored runs, oldest first."""
    listed = [records.decode_summary(entry.body) for entry in state().scan(records.INDEX)]
    return [run for run in reversed(listed) if pipeline in (None, run.pipeline)]


def triggers_of(pipeline=None):
    found = (records.load_run(run.id) for run in runs(pipeline))
    return [codec.decode(run.spec.trigger) for run in found if run]


def all_ended(count, pipeline=None):
    def ended():
        found = runs(pipeline)
        return len(found) >= count and all(run.end for run in found) and found

    return wait_until(ended, 20, f"{count} runs to end")


def most_at_once(ended):
    return max(sum(other.start <= run.start < other.end for other in ended) for run in ended)


def set_clock(text):
    clock.move_to(datetime.fromisoformat(text + "Z").timestamp())


def tick_at(host, *times):
    for text in times:
        set_clock(text)
        tick(host.client)


def forget_runs():
    """Does to the records what a purge does."""
    for run in runs():
        state().delete(records.partition_of(run.id), [records.RUN])
        state().delete(records.INDEX, [records.index_key(run.created, run.id)])
