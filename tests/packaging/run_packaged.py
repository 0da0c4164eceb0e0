"""Runs a pipeline of the app in the current folder on Microsoft's in-memory backend, and prints its record.

It uses only what the package holds and what its requirements.txt installs.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from durabletask.client import TaskHubGrpcClient
from durabletask.testing import InMemoryOrchestrationBackend
from durabletask.worker import TaskHubGrpcWorker


def main(name):
    sys.path.insert(0, str(Path.cwd()))
    from function_app import app
    from headrace.engine.authoring.project import pipeline_named
    from headrace.engine.runtime.sdk import CONVERTER, service
    from headrace.runs import control, views

    server = grpc.server(ThreadPoolExecutor(8))
    service.add_TaskHubSidecarServiceServicer_to_server(InMemoryOrchestrationBackend(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    worker = TaskHubGrpcWorker(host_address=address, data_converter=CONVERTER)
    for function in app.get_functions():
        handle, kind = function.get_user_function(), function.get_trigger().type
        if kind == "orchestrationTrigger":
            worker._registry.add_named_orchestrator(
                function.get_function_name(), handle.orchestrator_function
            )
        elif kind == "activityTrigger":
            worker._registry.add_named_activity(
                function.get_function_name(), lambda _, call, f=handle: f(call)
            )
    worker.start()
    client = TaskHubGrpcClient(host_address=address, data_converter=CONVERTER)
    run_id, _ = control.start_run(client, pipeline_named(name), {})
    client.wait_for_orchestration_completion(run_id, timeout=60)
    print(json.dumps(views.run_view(control.find_run(run_id))), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
