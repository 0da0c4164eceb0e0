import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from headrace.state import local_database, records, state
from tests.support.hosts import HEADRACE, child_environment, write_pipelines
from tests.support.processes import free_port, kill_tree, spawn, wait_until
from tests.triggers.helpers import most_at_once, runs, triggers_of

BLOBS = 2000


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("cap", "hosts"), [(None, 1), (4, 2)])
def test_every_blob_has_one_run_though_the_host_is_killed_twice(project, azurite, cap, hosts):
    container = azurite.blobs().create_container(f"c{uuid4().hex}")
    source = f"""
        from headrace import FileArrival, Run, activity, pipeline

        @activity
        def note(name):
            return name

        @pipeline(triggers=[FileArrival("{container.container_name}/*.csv")], concurrency={cap})
        async def job(run: Run):
            return await note(run.trigger.file.name)
    """
    write_pipelines(project, job=source)
    started = []

    def serve():
        command = [*HEADRACE, "serve", "--project", str(project), "--port", str(free_port())]
        environment = child_environment(storage=azurite.connection_string)
        with (project / f"serve-{len(started)}.log").open("w") as log:
            started.append(spawn(command, env=environment, stdout=log, stderr=log))
        wait_until(lambda: "Serving" in (project / log.name).read_text(), 60, "the host")

    def count(**labels):
        time.sleep(0.2)
        return sum(1 for _ in state().scan(records.INDEX, where=labels))

    names = [f"{uuid4().hex}.csv" for _ in range(BLOBS)]
    try:
        for _ in range(hosts):
            serve()
        with ThreadPoolExecutor(4) as pool:
            uploads = pool.map(lambda name: container.upload_blob(name, b"x"), names)
            for so_far in (BLOBS // 10, BLOBS // 2):
                wait_until(lambda least=so_far: count() >= least, 200, "runs to start")
                kill_tree(started[-1])
                assert count(status="Succeeded") < BLOBS
                serve()
            list(uploads)
        wait_until(lambda: count(status="Succeeded") >= BLOBS, 400, "the runs to end")
        # A kill between a start's two writes leaves a line in the list, which the host soon removes.
        wait_until(lambda: count() == BLOBS, 40, "the list to hold no other run")
    finally:
        for process in started:
            kill_tree(process)
    assert Counter(trigger.file.name for trigger in triggers_of()) == Counter(names)
    assert cap is None or most_at_once(runs()) <= cap
    local_database().close()
