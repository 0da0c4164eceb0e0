from headrace.runs import control
from tests.support.processes import wait_until


def statuses(host, run_id):
    return [step["status"] for step in host.show(run_id)["steps"]]


def cancel(host, run_id):
    control.cancel_run(host.client, run_id)
    assert host.wait(run_id, 20)["status"] == "Cancelled"


def until_shown(host, run_id, *wanted):
    wait_until(lambda: statuses(host, run_id) == list(wanted), 10, f"the steps to be {wanted}")
