// Elements and figures. A string only ever becomes a text node or an attribute's value.

const builder = (create) => (selector, ...children) => {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const child of children.flat(2)) {
    if (child?.constructor === Object) {
      for (const [name, value] of Object.entries(child)) element.setAttribute(name, value);
    } else if (child != null && child !== false) {
      element.append(child);
    }
  }
  return element;
};

/** `html("td.figure", {title: "…"}, child, [children])` */
export const html = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export const byId = (id) => document.getElementById(id);

/** Has `id` hold `children`. Only what differs is changed, which keeps the focus, the selection and the scroll. */
export function show(id, ...children) {
  patchChildren(byId(id), [html("div", ...children)]);
}

function patchChildren(parent, wanted) {
  for (const extra of [...parent.childNodes].slice(wanted.length)) extra.remove();
  wanted.forEach((next, position) => {
    const old = parent.childNodes[position];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element) patchElement(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
}

function patchElement(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's policy forbids a style that is set as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = next.onclick;
  patchChildren(old, [...next.childNodes]);
}

export const table = (head, rows) => html("table", html("thead", html("tr", head)), html("tbody", rows));
export const empty = (title, hint) => html("div.empty", html("strong", title), hint);
export const badge = (tone, text) => html(`span.badge.${tone}`, text);
export const clipped = (text) => html("bdi.clipped", { title: text }, text);
export const tile = (name, value, note) =>
  html("div.tile", html("span", name), html("strong", value), html("small", note));

/** A bar that is `share` full, and its label. */
export function meter(share, label, tone = "warm") {
  const fill = html(`i.${tone}`);
  fill.style.width = `${100 * Math.min(share ?? 0, 1)}%`;
  return html("span.meter", html("span", fill), html("span", label));
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const count = orDash((value) => value.toLocaleString("en", { maximumFractionDigits: 1 }));
export const percent = orDash((share) => `${Math.round(100 * share)}%`);
export const score = orDash((value) => value.toFixed(3));
export const duration = orDash((ms) => (ms < 1000 ? `${count(ms < 10 ? ms : Math.round(ms))} ms` : `${count(ms / 1000)} s`));

export function age(ms) {
  const [size, unit] = [[864e5, "d"], [36e5, "h"], [6e4, "min"]].find(([size]) => ms >= 2 * size) ?? [1e3, "s"];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** The time of day that was `ms` ago. */
export const clock = (ms) => new Date(Date.now() - ms).toLocaleTimeString();

/** A process that hangs keeps its connections open, so only a time limit shows it. */
const PATIENCE_MS = 3000;

export async function fetchJson(route) {
  const response = await fetch(`api/v1/${route}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { isAbsent: response.status === 404 });
  return body;
}
