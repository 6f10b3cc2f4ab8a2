// Elements are built here and given text nodes only, so no name can ever become markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Takes pairs of value and text. Replacing unchanged options would close an open list. */
export function setOptions(select, pairs) {
  if (select.dataset.offered === String(pairs)) return;
  select.dataset.offered = pairs;
  select.replaceChildren(...pairs.map(([value, text]) => html("option", { value }, text)));
}

/** Unchanged text is left alone: it stays selected, and screen readers do not repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
