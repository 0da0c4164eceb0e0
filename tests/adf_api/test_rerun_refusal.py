"""A recovery that needs a choice, as Microsoft's client sees it."""

import pytest
from azure.core.exceptions import HttpResponseError

from tests.adf.documents import step
from tests.support.receiver import Reply


def test_a_second_recovery_is_refused_in_adfs_shape(serve, receiver):
    api = serve()
    api.save("p", step("Send", "WebActivity", url=receiver.url, method="POST", body="{}"))
    receiver.answer = lambda _: Reply(400 if len(receiver.requests) == 1 else 200)
    failed = api.run("p").run_id
    recovery = {"reference_pipeline_run_id": failed, "is_recovery": True, "start_from_failure": True}
    assert api.run("p", **recovery).status == "Succeeded"
    with pytest.raises(HttpResponseError, match=f"headrace rerun {failed}") as refused:
        api.start("p", **recovery)
    error = refused.value.error
    assert (refused.value.status_code, error.code, len(receiver.requests)) == (409, "RerunNeedsChoice", 2)
    assert error.target.endswith("/pipelines/p/createRun")
