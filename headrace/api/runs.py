"""Routes that start, show and control runs.

They never answer with Durable's check-status response, whose links carry the app's system key.
"""

import re
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlsplit

import azure.functions as func
import msgspec

from headrace.api.query import Body, body_of, count_in, flag_in, query_of, time_in
from headrace.api.routing import Route, json_object, json_response
from headrace.core import codec
from headrace.core.errors import Fail
from headrace.core.ids import derived_id
from headrace.engine.authoring.project import pipeline_named
from headrace.engine.reruns.questions import ALLOWANCES
from headrace.engine.runtime.client import Client
from headrace.engine.values.packing import LARGEST, Values
from headrace.runs import control, listing, views
from headrace.runs.cause import cause_view
from headrace.runs.purge import purge_runs
from headrace.state.records import UNFINISHED

LONGEST_WAIT = 100
_PURGE_SECONDS = 60
"""Azure ends any request after 230 s, and the last run that a purge takes on may be large."""


def start_run(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    pipeline = pipeline_named(request.route_params["name"])
    arguments = json_object(request)
    key = request.headers.get("Idempotency-Key")
    wanted_id = derived_id("request", pipeline.name, key) if key else None
    run_id, is_new = control.start_run(client, pipeline, arguments, run_id=wanted_id)
    if not is_new:
        first = control.find_run(run_id).spec
        stored, checked = Values(first.group).unpack(first.arguments), pipeline.check(arguments)
        if different := [name for name in arguments if _differ(stored.get(name), checked.get(name))]:
            raise Fail(
                f"This Idempotency-Key started the run {run_id} with another value for "
                f"{', '.join(different)}. Use a new key for a new run.",
                "IdempotencyKeyReused",
            )
    return accepted(request, run_id, pipeline.name)


def _differ(one: object, other: object) -> bool:
    return one != other and codec.encode(one) != codec.encode(other)


def accepted(request: func.HttpRequest, run_id: str, pipeline: str) -> func.HttpResponse:
    """202 with the run's address, which is built without the query, where a key may be."""
    url = urlsplit(request.url)
    prefix = re.split(r"/(?:pipelines|runs)/", url.path, maxsplit=1, flags=re.IGNORECASE)[0]
    location = f"{url.scheme}://{url.netloc}{prefix}/runs/{run_id}"
    return json_response(
        {"runId": run_id, "pipeline": pipeline}, 202, {"Location": location, "Retry-After": "1"}
    )


def list_runs(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    query = query_of(request, "pipeline", "status", "trigger", "since", "until", "rerunOf", "start", "limit")
    wanted = listing.Filter(
        pipeline=query.get("pipeline"),
        statuses=query["status"].split(",") if "status" in query else (),
        trigger=query.get("trigger"),
        since=time_in(query, "since"),
        until=time_in(query, "until"),
        rerun_of=query.get("rerunOf"),
    )
    limit = count_in(query, "limit", default=listing.RUNS_IN_A_PAGE, most=listing.MOST_IN_A_PAGE)
    start = query.get("start", "")
    if start and not re.fullmatch(r"[0-9]{16}:[\w-]{1,100}", start, re.ASCII):
        raise Fail("'start' must be the `next` of an earlier page.", "InvalidQuery")
    page = listing.list_runs(client, wanted, start=start, limit=limit)
    return json_response({"runs": [views.summary_view(run) for run in page.runs], "next": page.next})


def get_run(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    query = query_of(request, "steps", "wait")
    with_steps = flag_in(query, "steps", default=True)
    wait = count_in(query, "wait", default=0, least=0, most=LONGEST_WAIT)
    run_id = request.route_params["runId"]
    if wait and control.find_run(run_id).summary.status in UNFINISHED:
        with suppress(TimeoutError):
            client.wait_for_orchestration_completion(run_id, fetch_payloads=False, timeout=wait)
    run = control.current_run(client, run_id)
    return json_response(views.run_view(run, with_steps=with_steps))


def get_cause(request: func.HttpRequest, _: Client) -> func.HttpResponse:
    return json_response(cause_view(control.find_run(request.route_params["runId"])))


def get_graph(request: func.HttpRequest, _: Client) -> func.HttpResponse:
    return json_response(views.graph_view(control.find_run(request.route_params["runId"])))


def list_steps(request: func.HttpRequest, _: Client) -> func.HttpResponse:
    query = query_of(request, "under", "start", "failed", "outline", "limit")
    page = views.steps_page(
        control.find_run(request.route_params["runId"]),
        under=_position(query.get("under", "")),
        start=_position(query.get("start", "")),
        failed=flag_in(query, "failed"),
        outline=flag_in(query, "outline"),
        limit=count_in(query, "limit", default=views.STEPS_IN_A_PAGE, most=views.STEPS_IN_A_PAGE),
    )
    return json_response(page)


def get_step(request: func.HttpRequest, _: Client) -> func.HttpResponse:
    largest = count_in(query_of(request, "largest"), "largest", default=LARGEST, most=LARGEST)
    run = control.find_run(request.route_params["runId"])
    return json_response(views.whole_step(run, _position(request.route_params["position"]), largest=largest))


def _position(text: str) -> str:
    if not re.fullmatch(r"[0-9.]{0,480}", text):
        raise Fail(
            f"{text[:100]!r} is not a step's position, which looks like 000002.0000007.", "InvalidPosition"
        )
    return text


def cancel_run(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    run_id = request.route_params["runId"]
    control.cancel_run(client, run_id)
    return accepted(request, run_id, control.find_run(run_id).summary.pipeline)


class _RerunBody(Body):
    from_step: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    reuse: bool = True
    allow: tuple[str, ...] = ()
    dry_run: bool = False


def rerun(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    body, of = body_of(request, _RerunBody), request.route_params["runId"]
    if unknown := [kind for kind in body.allow if kind not in ALLOWANCES]:
        raise Fail(f"'allow' takes {', '.join(ALLOWANCES)}, not {unknown[0][:100]!r}.", "InvalidBody")
    options: dict[str, Any] = {"from_step": body.from_step, "reuse": body.reuse, "allow": body.allow}
    if body.dry_run:
        return json_response(control.preview_rerun(client, of, **options))
    run_id = control.rerun(client, of, **options)
    return accepted(request, run_id, control.find_run(run_id).summary.pipeline)


class _PurgeBody(Body):
    older_than_days: Annotated[float, msgspec.Meta(ge=0, le=36_500)]
    dry_run: bool = False


def purge(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    body = body_of(request, _PurgeBody)
    done = purge_runs(client, timedelta(body.older_than_days), dry_run=body.dry_run, seconds=_PURGE_SECONDS)
    return json_response({"runs": done.runs, "kept": done.kept, "complete": done.complete})


ROUTES = [
    Route("GET", "runs", list_runs),
    Route("POST", "pipelines/{name}/runs", start_run),
    Route("GET", "runs/{runId}", get_run),
    Route("GET", "runs/{runId}/cause", get_cause),
    Route("GET", "runs/{runId}/graph", get_graph),
    Route("GET", "runs/{runId}/steps", list_steps),
    Route("GET", "runs/{runId}/steps/{position}", get_step),
    Route("POST", "runs/{runId}/cancel", cancel_run),
    Route("POST", "runs/{runId}/rerun", rerun),
    Route("POST", "purge", purge, func.AuthLevel.ADMIN),
]
