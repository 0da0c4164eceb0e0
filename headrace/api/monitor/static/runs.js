// The list of runs.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { duration, elapsed, now, shortId } from "./format.js";
import {
  field,
  isUnfinished,
  notice,
  runAddress,
  runsAddress,
  statusBadge,
  table,
  timeAndAge,
} from "./parts.js";
import { purgeDialog } from "./purge.js";

const STATUSES = {
  "": "All",
  "Queued,InProgress,Canceling": "Active",
  Failed: "Failed",
  Succeeded: "Succeeded",
  Cancelled: "Cancelled",
};
const PERIODS = { 1: "Last hour", 24: "Last 24 hours", 168: "Last 7 days", 720: "Last 30 days" };
const CUSTOM = "custom";

export function runsPage(element, { query, refresh }) {
  const filters = h("div.filters", { role: "search" });
  const results = h("div", null, h("p.loading", null, "Loading runs…"));
  const choices = { pipeline: new Set(), trigger: new Set(["Manual"]) };
  let catalogue;
  element.append(
    h(
      "header.heading",
      null,
      h("h1", null, "Runs"),
      h("button", { onclick: () => purgeDialog(refresh) }, "Purge…"),
    ),
    filters,
    results,
  );

  // Filters change the address without opening the page again, which would take the focus away.
  function change(changes) {
    query = { ...query, start: "", ...changes };
    history.replaceState(null, "", runsAddress(query));
    drawFilters();
    refresh();
  }

  function drawFilters() {
    const isCustom = query.hours === CUSTOM || Boolean(query.since || query.until);
    const status = ([value, label]) =>
      h(
        "button",
        { "aria-pressed": String((query.status ?? "") === value), onclick: () => change({ status: value }) },
        label,
      );
    const named = (name, label, any) => {
      const names = [...new Set([...choices[name], query[name] || ""])]
        .filter(Boolean)
        .sort((a, b) => a.localeCompare(b));
      const options = [["", any], ...names.map((each) => [each, each])];
      return select(label, options, query[name], (value) => change({ [name]: value }), name === "pipeline");
    };
    const bound = (name, label) => {
      const onchange = ({ target }) =>
        change({ [name]: target.value && new Date(target.value).toISOString() });
      return field(
        label,
        h("input", {
          type: "datetime-local",
          max: "9999-12-31T23:59",
          value: localTime(query[name]),
          onchange,
        }),
      );
    };
    render(
      filters,
      h("div.segments", { role: "group", "aria-label": "Status" }, Object.entries(STATUSES).map(status)),
      named("pipeline", "Pipeline", "All pipelines"),
      named("trigger", "Trigger", "All triggers"),
      select(
        "Time",
        [["", "Any time"], ...Object.entries(PERIODS), [CUSTOM, "Between…"]],
        isCustom ? CUSTOM : query.hours,
        (hours) => change({ hours, since: "", until: "" }),
      ),
      isCustom && [bound("since", "From"), bound("until", "To")],
    );
  }

  async function loadChoices() {
    const [{ pipelines }, { triggers }] = await Promise.all([get(["pipelines"]), get(["triggers"])]);
    for (const { name } of pipelines) choices.pipeline.add(name);
    for (const { name } of triggers) choices.trigger.add(name);
    drawFilters();
  }

  drawFilters();
  return async function load() {
    const asked = query;
    const { pipeline, status, trigger, until, start, hours } = asked;
    const since = hours in PERIODS ? new Date(now() - hours * 3_600_000).toISOString() : asked.since;
    const { runs, next } = await get(["runs"], { pipeline, status, trigger, since, until, start });
    if (asked !== query) return null;
    catalogue ??= loadChoices().catch(() => (catalogue = null)); // The list is of use without them.
    for (const run of runs) {
      choices.pipeline.add(run.pipeline);
      choices.trigger.add(run.trigger.name);
    }
    drawFilters();
    render(
      results,
      runs.length
        ? table("Runs", ["Status", "Pipeline", "Trigger", "Created", "Duration", "Run"], runs.map(row))
        : nothingFound(Object.values(query).some(Boolean), next),
      h(
        "div.pager",
        null,
        start && h("a.button", { href: runsAddress({ ...query, start: "" }) }, "Newest"),
        next && h("a.button", { href: runsAddress({ ...query, start: next }) }, "Older"),
      ),
    );
    return runs.some(isUnfinished) ? 1500 : 4000;
  };
}

function select(label, options, chosen, choose, isFirst) {
  const option = ([value, text]) =>
    h("option", { value, selected: value === (chosen ?? ""), "data-key": `=${value}` }, text);
  const onchange = ({ target }) => choose(target.value);
  return h("select", { "aria-label": label, "data-filter": isFirst, onchange }, options.map(option));
}

function localTime(iso) {
  const date = new Date(iso || NaN);
  return isNaN(date) ? null : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function row(run) {
  const { error, trigger } = run;
  return h(
    "tr.linked",
    { "data-key": run.runId },
    h("td", null, statusBadge(run.status)),
    h(
      "td.main",
      null,
      h("a.cover", { href: runAddress(run.runId), "data-row": true }, run.pipeline),
      run.rerunOf && h("span.tag", null, "rerun"),
      run.parentRunId && h("span.tag", null, "child"),
      run.status === "Failed" &&
        h("span.sub.clip", null, error?.step && h("b", null, `${error.step}: `), error?.message),
    ),
    h(
      "td",
      null,
      trigger.name,
      trigger.type !== trigger.name && h("span.sub", null, triggerKind(trigger.type)),
    ),
    h("td", null, timeAndAge(run.createdTime)),
    h("td", null, duration(elapsed(run))),
    h("td.id", null, shortId(run.runId)),
  );
}

/** "TumblingWindowTrigger" as "Tumbling window". */
export function triggerKind(type) {
  if (type === "PipelineActivity") return "Parent pipeline";
  return type.replace(/Trigger$/, "").replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
}

function nothingFound(isFiltered, hasOlder) {
  if (hasOlder) return notice("None among the newest runs", h("p", null, "Older runs may match."));
  if (isFiltered) {
    return notice(
      "No runs match",
      h("p", null, "Try a longer time or another status."),
      h("a.button", { href: "#/runs" }, "Clear filters"),
    );
  }
  return notice(
    "No runs yet",
    h(
      "p",
      null,
      "Start one here, or with ",
      h("code", null, "headrace run NAME"),
      ". It appears as soon as it starts.",
    ),
    h("a.button.primary", { href: "#/pipelines" }, "Choose a pipeline"),
  );
}
