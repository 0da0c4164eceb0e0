// Starting a rerun: what it would run again, and the choices that it may ask for first.

import { post } from "./api.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { dialog, runAddress } from "./parts.js";

// A request is { runId, fromStep, reuse, allow }, and so is each choice of a question.
const send = ({ runId, fromStep, reuse, allow }, dryRun) =>
  post(["runs", runId, "rerun"], { fromStep, reuse, allow, dryRun });

export const previewRerun = (request) => send(request, true);

/** Go to the new run, or else show what it asks. */
export async function startRerun(request) {
  try {
    location.hash = runAddress((await send(request)).runId);
  } catch (error) {
    if (error.code !== "RerunNeedsChoice") throw error;
    await confirmRerun("This rerun needs a choice", "Nothing has been started.", request);
  }
}

export async function confirmRerun(title, text, request) {
  const address = location.hash;
  const preview = await previewRerun(request);
  if (location.hash !== address) return; // The answer was slow, and is about a page that has been left.
  let chosen = request;
  // The focus must not start on a choice, where a held Enter would make it.
  const fields = h(
    "div.rerun",
    { tabindex: -1, autofocus: true },
    h("p", null, text),
    previewParts(preview, (choice) => (chosen = choice)),
  );
  const button = !preview.questions.length && h("button.primary", null, "Rerun");
  dialog(title, fields, button, () => startRerun(chosen)).classList.add("broad");
}

/** For the page of a run that did not succeed. `preview` has only a `problem` if there can be no rerun. */
export function rerunCard(preview, choose) {
  return h(
    "section.card.rerun",
    { "aria-label": "What a rerun would do" },
    h("h2", null, preview.questions?.length ? "A rerun needs a choice" : "What a rerun would do"),
    preview.problem ? h("p.muted", null, preview.problem) : previewParts(preview, choose),
  );
}

function previewParts({ reused, again, steps, questions }, choose) {
  const entry = (step) =>
    h(
      "li",
      null,
      h("b", null, step.name),
      step.item !== null && h("span.tag", null, `item ${step.item}`),
      h("span.muted", null, step.reason),
    );
  const question = ({ message, choices }) =>
    h(
      "div.question",
      { role: "group", "aria-label": message },
      h("p", null, message),
      choices.map((choice) => h("button", { onclick: () => choose(choice) }, choice.label)),
    );
  return [
    h("p", null, `It reuses ${counted(reused, "step")}, runs ${number(again)} again, and then goes on.`),
    steps.length > 0 &&
      h(
        "ul.repeated",
        { "aria-label": "Steps that run again", tabindex: 0 },
        steps.map(entry),
        again > steps.length && h("li.muted", null, `And ${number(again - steps.length)} more.`),
      ),
    questions.map(question),
  ];
}
