// Draws a JSON pipeline's activities and dependencies, coloured by how they went in this run.

import { h, svg } from "./dom.js";
import { duration, elapsed } from "./format.js";
import { NODE, layOut } from "./layout.js";
import { statusIcon, statusLabel, toneOf } from "./parts.js";

const MARGIN = 20;
const CONDITIONS = { succeeded: "good", failed: "bad", completed: "busy", skipped: "idle" };
// An activity in a loop has a step for each item, and shows the one that matters most.
const MOST_TELLING = ["Failed", "TimedOut", "InProgress", "Cancelled", "Succeeded", "Inactive", "Skipped"];

export const graphLegend = () =>
  h(
    "div.legend",
    { "aria-hidden": "true" },
    Object.entries(CONDITIONS).map(([name, tone]) =>
      h("span", null, h("i.stroke", { "data-tone": tone }), `If ${name}`),
    ),
  );

export function graph(definition, steps, selectedName, select) {
  if (!definition.nodes.length) return h("p.nothing", null, "This pipeline has no activities.");
  const rank = (step) => MOST_TELLING.indexOf(step.status);
  const stepOf = ({ name }) =>
    steps.filter((step) => step.name === name).sort((a, b) => rank(a) - rank(b))[0];
  const level = ({ boxes, routes }, x, y) =>
    svg(
      "g",
      { transform: `translate(${x} ${y})` },
      routes.map(edge),
      boxes.map((box) =>
        svg(
          "g",
          { transform: `translate(${box.x} ${box.y})` },
          node(box, stepOf(box.node), box.node.name === selectedName, select),
          box.inner && level(box.inner, box.inner.x, box.inner.y),
        ),
      ),
    );
  const placed = layOut(definition);
  const [width, height] = [placed.width + 2 * MARGIN, placed.height + 2 * MARGIN];
  // It shrinks a little to fit, and scrolls beyond that.
  const size = {
    viewBox: `0 0 ${width} ${height}`,
    style: `min-width: ${width * 0.75}px; max-width: ${width}px`,
  };
  return h(
    "div.graph",
    null,
    svg("svg", { ...size, role: "group", "aria-label": "Dependencies" }, level(placed, MARGIN, MARGIN)),
  );
}

function edge({ edge: { from, to, conditions }, points }) {
  const stretches = points.map(({ y, from: start, to: end }, index) => {
    if (!index) return `M${start} ${y}H${end}`;
    const previous = points[index - 1];
    const middle = (previous.to + start) / 2;
    return `C${middle} ${previous.y} ${middle} ${y} ${start - 6} ${y}H${end}`;
  });
  const tone = CONDITIONS[conditions.length === 1 ? conditions[0].toLowerCase() : "completed"];
  const tip = points.at(-1);
  return svg(
    "g.edge",
    { "data-tone": tone },
    svg("title", null, `${to} runs if ${from} has ${conditions.join(" or ").toLowerCase()}`),
    svg("path.route", { d: stretches.join("") }),
    svg("path.tip", { d: `M${tip.to} ${tip.y}l-7 -4v8z` }),
  );
}

function node({ node: { name, type }, width, height, inner }, step, isSelected, select) {
  const choose = step && (() => select(step));
  const attributes = {
    role: step ? "button" : "img",
    tabindex: step && 0,
    "aria-label": `${name}, ${step ? statusLabel(step.status) : "no step shown"}`,
    "aria-pressed": step && String(isSelected),
    "data-tone": step ? toneOf(step.status) : "idle",
    "data-row": Boolean(step),
    onclick: choose,
    onkeydown: step && ((event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose())),
  };
  const took =
    step && step.item === null && !["Skipped", "Inactive"].includes(step.status) && duration(elapsed(step));
  return svg(
    inner ? "g.node.container" : "g.node",
    attributes,
    svg("title", null, name),
    svg("rect", { width, height, rx: 8 }),
    step && statusIcon(step.status, { x: 10, y: 16 }),
    svg(
      "foreignObject",
      { x: step ? 34 : 12, y: 6, width: width - 42, height: NODE.height - 8 },
      h("b.clip", null, name),
      h("span.sub.clip", null, took ? `${type} · ${took}` : type),
    ),
  );
}
