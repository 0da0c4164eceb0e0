// The dialog that purges old runs. It counts them first, and keeps the admin key only while it is open.

import { post } from "./api.js";
import { h, render } from "./dom.js";
import { counted } from "./format.js";
import { dialog, field, keyInput } from "./parts.js";

export function purgeDialog(onPurged) {
  const days = h("input", {
    type: "number",
    min: 0,
    max: 36_500,
    step: "any",
    value: 30,
    required: true,
    oninput: reset,
  });
  const key = keyInput();
  const keyField = h("div");
  const outcome = h("p", { role: "status" });
  const button = h("button");
  let confirmedDays = null;

  function reset() {
    confirmedDays = null;
    button.className = "primary";
    render(button, "Count runs");
    render(outcome);
  }

  async function call(olderThanDays, dryRun) {
    try {
      return await post(
        ["purge"],
        { olderThanDays, dryRun },
        key.value ? { "x-functions-key": key.value.trim() } : {},
      );
    } catch (error) {
      if (error.status !== 401) throw error;
      if (!key.isConnected) keyField.append(field("Admin key", key));
      key.focus();
      throw new Error("Purging needs the admin key: _master on Azure, or else HEADRACE_ADMIN_KEY.");
    }
  }

  async function count() {
    const wanted = days.valueAsNumber;
    const { runs } = await call(wanted, true);
    if (wanted !== days.valueAsNumber) return;
    render(outcome, runs ? `${counted(runs, "run")} would be removed for good.` : "No run is that old.");
    if (!runs) return;
    confirmedDays = wanted;
    button.className = "danger";
    render(button, `Purge ${counted(runs, "run")}`);
  }

  async function purge(olderThanDays) {
    let removed = 0;
    for (let complete = false; !complete && element.open;) {
      render(outcome, `Purging… ${counted(removed, "run")} so far.`);
      const answer = await call(olderThanDays, false);
      removed += answer.runs;
      complete = answer.complete;
    }
    reset();
    render(outcome, `Purged ${counted(removed, "run")}.`);
    onPurged();
  }

  reset();
  const fields = [
    h(
      "p",
      null,
      "This removes ended runs with their children and stored values. Running runs and the triggers' memory stay.",
    ),
    field("Ended more than this many days ago", days),
    keyField,
    outcome,
  ];
  const element = dialog("Purge old runs", fields, button, async () => {
    await (confirmedDays === null ? count() : purge(confirmedDays));
    return false;
  });
}
