// The top of a run's page: what it is, and why it failed.

import { h } from "./dom.js";
import { duration, elapsed, number, shortId } from "./format.js";
import { copyButton, facts, runAddress, runsAddress, statusBadge, time } from "./parts.js";

export function crumbs(run) {
  return h(
    "p.crumbs",
    null,
    h("a", { href: "#/runs" }, "Runs"),
    h("a", { href: runsAddress({ pipeline: run.pipeline }) }, run.pipeline),
    h("span.id", null, shortId(run.runId)),
  );
}

export function summary(run) {
  const link = (id, text) => id && h("a", { href: runAddress(id) }, text);
  return facts([
    [run.startTime ? "Started" : "Created", time(run.startTime ?? run.createdTime)],
    ["Duration", duration(elapsed(run))],
    ["Trigger", !run.parentRunId && run.trigger.name],
    ["Parent run", link(run.parentRunId, run.parentPipeline)],
    ["Rerun of", link(run.rerunOf, shortId(run.rerunOf ?? ""))],
    ["Run id", [h("span.id", null, run.runId), " ", copyButton("run id", run.runId)]],
  ]);
}

/** So that two people who get one alert do not both repair the run. */
export function rerunBanner(rerun) {
  return h(
    "p.banner",
    { "data-key": rerun.runId },
    statusBadge(rerun.status),
    h("span", null, "Rerun on ", time(rerun.createdTime), "."),
    h("a", { href: runAddress(rerun.runId) }, "Open the rerun"),
  );
}

export function causeCard(run, path, select) {
  const origin = path.at(-1)?.step;
  const error = origin?.error ?? run.error;
  const link = ({ runId, step }) =>
    h(
      "li",
      null,
      h("button.link", { onclick: () => select(runId, step) }, step.name),
      step.items?.failed > 0 &&
        step.items.total &&
        h("span.muted", null, ` (${number(step.items.failed)} of ${number(step.items.total)} failed)`),
    );
  // The pipeline may have answered the failure with an error of its own.
  const saysMore = origin && !path.some(({ step }) => run.error.message.endsWith(step.error.message));
  return h(
    "section.cause",
    { "aria-label": "Cause" },
    h(
      "h2",
      null,
      origin ? `Failed at “${origin.name}”` : "Failed",
      origin && origin.item !== null && `, item\u00a0${origin.item}`,
      h("span.tag", { "data-tone": "bad" }, error?.code),
    ),
    h("p.message", null, error?.message),
    saysMore && h("p.muted.message", null, `The run ended with: ${run.error.message}`),
    path.length > 1 && h("ol.path", { "aria-label": "Path to the failure" }, path.map(link)),
    run.parentRunId &&
      h(
        "p.muted",
        null,
        "To carry on with what follows this run, rerun ",
        h("a", { href: runAddress(run.parentRunId) }, "its parent"),
        ".",
      ),
  );
}
