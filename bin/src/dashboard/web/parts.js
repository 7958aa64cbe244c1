// Everything from the log goes into the page as a text node, and never as markup.

export function element(tag, attributes, ...children) {
  const isDrawing = ["svg", "g", "line", "rect", "circle", "text", "title"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export async function api(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const link = (path, text) => element("a", { href: `#/${path}` }, text);
export const hotkey = (address) => link(`hotkeys/${address}`, `${address.slice(0, 8)}…`);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
/** The rulebook's words and constants, from the latest summary. */
export const terms = {
  window: "",
  king: "",
  decimals: 0,
  top: 1,
  margin: 0,
  has_standing_scores: true,
  stages: [""],
  next_slot: "",
  panels: { kings: [], validator: [] },
};
export const score = (value) => value?.toFixed(terms.decimals) ?? "–";
export const capital = (word) => word[0].toUpperCase() + word.slice(1);
export const title = (text) => element("h1", {}, text);
export const line = (...parts) => element("p", {}, ...parts);
export const soft = (...parts) => element("p", { class: "soft" }, ...parts);
export const card = (heading, ...parts) => element("section", {}, element("h2", {}, heading), ...parts);
export const row = (...cards) => element("div", { class: "row" }, ...cards);
export const figure = (text) => element("div", { class: "figure" }, text);
export const tile = (label, value, note) => element("section", {}, soft(label), figure(value), note && soft(note));

export function when(block, utc) {
  if (block == null) return "–";
  return `${block.toLocaleString("en")}${utc ? ` · ${utc.slice(0, 16).replace("T", " ")} UTC` : ""}`;
}

/** Only prose wraps, and a phone does without the bars. */
function cell(tag, value) {
  const node = element(tag, {}, value);
  node.setAttribute("class", value instanceof SVGElement ? "drawn" : node.textContent.length < 44 ? "brief" : "prose");
  return node;
}

export function table(header, rows, ifEmpty = "Nothing yet.") {
  if (rows.length === 0) return soft(ifEmpty);
  const cells = (tag, values) =>
    element(
      "tr",
      {},
      values.map((value) => cell(tag, value)),
    );
  return element(
    "table",
    {},
    element("thead", {}, cells("th", header)),
    element(
      "tbody",
      {},
      rows.map((values) => cells("td", values)),
    ),
  );
}

/** A table that the rulebook has filled. */
export function panel({ title, header, rows, note }) {
  const cells = rows.map((values) => values.map((value) => (value?.hotkey ? hotkey(value.hotkey) : value)));
  return card(title, rows.length > 0 && table(header, cells), note && soft(note));
}

export const PAGE = 50;

export function pager(path, query, { total, offset, items }) {
  const to = (start, text) => link(`${path}?${new URLSearchParams({ ...query, offset: start })}`, text);
  if (total <= items.length) return null;
  return element(
    "p",
    { class: "links" },
    offset > 0 && to(Math.max(0, offset - PAGE), "← Previous"),
    element("span", { class: "soft" }, `${offset + 1} to ${offset + items.length} of ${total}`),
    offset + items.length < total && to(offset + PAGE, "Next →"),
  );
}
