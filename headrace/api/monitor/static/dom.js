// Builds and updates the page. Nothing here parses markup, so data can only ever become text.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onkeydown", "onchange", "oninput", "onsubmit"];

/** An element, from a name such as "a.button.primary". False, null and undefined are left out. */
export function h(name, attributes, ...children) {
  return build((tag) => document.createElement(tag), name, attributes, children);
}

export function svg(name, attributes, ...children) {
  return build((tag) => document.createElementNS(SVG, tag), name, attributes, children);
}

function build(create, name, attributes, children) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (!isPresent(value)) continue;
    if (HANDLERS.includes(key)) element[key] = value;
    else setAttribute(element, key, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

function nodes(children) {
  return children
    .flat(Infinity)
    .filter(isPresent)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function setAttribute(element, name, value) {
  // The content security policy refuses the style attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * Give `parent` these children, keeping the nodes that it has where it can, so that a live update
 * takes away neither the focus nor a text selection. Nodes with a `data-key` keep their identity.
 */
export function render(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const node of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const fresh of wanted) {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : next && !keyOf(next) && next;
    const kept = old && old.nodeName === fresh.nodeName;
    if (kept) update(old, fresh);
    if (kept && old === next) next = next.nextSibling;
    else parent.insertBefore(kept ? old : fresh, next);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

const keyOf = (node) => node.dataset?.key;

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const handler of HANDLERS) old[handler] = fresh[handler];
  render(old, [...fresh.childNodes]);
}
