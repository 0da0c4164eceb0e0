// The list of triggers.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { notice, runAddress, runsAddress, table, timeAndAge } from "./parts.js";
import { pipelineAddress } from "./pipelines.js";

export function triggersPage(element) {
  const results = h("div", null, h("p.loading", null, "Loading triggers…"));
  element.append(h("header.heading", null, h("h1", null, "Triggers")), results);

  return async function load() {
    const { triggers } = await get(["triggers"]);
    render(
      results,
      triggers.length
        ? table("Triggers", ["Trigger", "Pipeline", "Last firing", "Next firing"], triggers.map(row))
        : notice(
            "No triggers",
            h(
              "p",
              null,
              "A trigger starts a pipeline by itself: on a schedule, for each window of time, or when a file arrives.",
            ),
            h("code", null, '@pipeline(triggers=[Schedule("0 6 * * *")])'),
          ),
    );
    return 10_000;
  };
}

function row(trigger) {
  const { name, pipeline, lastFiring, lastRunId, problem } = trigger;
  const last = lastFiring && timeAndAge(lastFiring);
  return h(
    "tr",
    { "data-key": `${pipeline}/${name}` },
    h(
      "td.main",
      null,
      h("a", { href: runsAddress({ pipeline, trigger: name }), "data-row": true }, name),
      !trigger.enabled && h("span.tag", null, "off"),
      h("span.sub", null, trigger.description),
      problem && h("span.sub.problem", null, problem),
    ),
    h("td", { "data-label": "Pipeline" }, h("a", { href: pipelineAddress(pipeline) }, pipeline)),
    h(
      "td",
      { "data-label": "Last firing" },
      last && lastRunId
        ? h("a", { href: runAddress(lastRunId) }, last)
        : (last ?? h("span.muted", null, "Never")),
    ),
    h("td", { "data-label": "Next firing" }, nextFiring(trigger)),
  );
}

function nextFiring({ nextFiring: next, kind, enabled, problem }) {
  if (next) return timeAndAge(next);
  return h(
    "span.muted",
    null,
    kind === "FileArrival" && enabled && !problem ? "When a file arrives" : "None",
  );
}
