// The form that starts a run, built from the JSON Schema of each parameter.

import { parseJson, post } from "./api.js";
import { h, render } from "./dom.js";
import { form, runAddress } from "./parts.js";

export function startForm(pipeline) {
  if (pipeline.problem) return h("p.problem", null, pipeline.problem);
  const inputs = pipeline.parameters.map(parameterInput);
  // Sending the form again after an answer was lost gives the same run, not a second one.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");

  async function start() {
    const given = inputs
      .map((input) => [input.name, input.read()])
      .filter(([, value]) => value !== undefined);
    for (const input of inputs) input.setProblem();
    try {
      const { runId } = await post(["pipelines", pipeline.name, "runs"], Object.fromEntries(given), {
        "Idempotency-Key": key,
      });
      location.hash = runAddress(runId);
    } catch (error) {
      const refused = inputs.filter(({ name }) => Object.hasOwn(error.parameters ?? {}, name));
      if (!refused.length) throw error;
      for (const input of refused) input.setProblem(`${input.name} ${error.parameters[input.name]}`);
      refused[0].control.focus();
    }
  }

  const fields = inputs.length
    ? inputs.map(({ element }) => element)
    : h("p.muted", null, "It takes no parameters.");
  return form(fields, h("button.primary", null, "Start"), start);
}

function parameterInput(parameter, index) {
  const { name, required } = parameter;
  const schema = resolved(parameter.schema);
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  const { control, read } = choices ? choiceControl(parameter, choices) : textControl(parameter, schema);
  const problem = h("span.problem", { id: `problem-${index}` });
  control.name = name;
  control.setAttribute("aria-describedby", problem.id);
  return {
    name,
    control,
    read,
    element: h(
      "div",
      null,
      h(
        "label.field",
        null,
        h(
          "span",
          null,
          name,
          h("span.hint", null, ` ${typeName(parameter, schema)}${required ? ", required" : ""}`),
        ),
        control,
      ),
      problem,
    ),
    setProblem(text) {
      control.ariaInvalid = text ? "true" : null;
      render(problem, text);
    },
  };
}

/** The schema of the value itself: behind a reference, and without the null of an optional parameter. */
function resolved(root) {
  const alternatives = root.anyOf?.filter((each) => each.type !== "null");
  const schema = alternatives?.length === 1 ? alternatives[0] : root;
  return schema.$ref ? (root.$defs?.[schema.$ref.split("/").pop()] ?? {}) : schema;
}

function typeName({ secret }, { type, format, enum: choices }) {
  if (secret) return "secret";
  const names = {
    string: "text",
    integer: "whole number",
    number: "number",
    boolean: "true or false",
    array: "JSON list",
    object: "JSON object",
  };
  return choices ? "choice" : (format ?? names[type] ?? "text or JSON");
}

function choiceControl(parameter, choices) {
  const option = (choice, index) =>
    h("option", { value: index, selected: choice === parameter.default }, String(choice));
  const control = h(
    "select",
    { required: parameter.required },
    !choices.includes(parameter.default) &&
      h("option", { value: "" }, parameter.required ? "Choose…" : "Default"),
    choices.map(option),
  );
  return { control, read: () => (control.value ? choices[control.value] : undefined) };
}

function textControl({ required, secret, default: fallback = null }, { type, format }) {
  const isText = type === "string";
  const initial =
    fallback === null ? "" : isText && typeof fallback === "string" ? fallback : JSON.stringify(fallback);
  const kind = secret ? "password" : format === "date" ? "date" : "text";
  const isLong = !secret && (type === "array" || type === "object" || initial.includes("\n"));
  const control = h(isLong ? "textarea" : "input", {
    type: !isLong && kind,
    rows: isLong && 3,
    required: required && !isText,
    placeholder: {
      "date-time": "2026-03-01T06:00:00Z",
      array: '["one", "two"]',
      object: '{"name": "value"}',
    }[format ?? type],
    autocomplete: secret ? "new-password" : "off",
    spellcheck: "false",
  });
  control.value = initial;
  const untouched = control.value;

  // What was left as it was is not sent, so the pipeline's own default applies, with its own type.
  function read() {
    if (control.value === untouched) return undefined;
    if (isText) return control.value;
    try {
      return parseJson(control.value);
    } catch {
      return control.value; // The app says what is wrong with it, if anything is.
    }
  }
  return { control, read };
}
