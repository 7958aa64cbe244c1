import { PAGES } from "./pages.js";
import { api, element, soft, terms, title, when } from "./parts.js";

const main = document.querySelector("main");
let [latest, shownEvents] = [0, null];

async function build(name, id, query) {
  const summary = await api("summary");
  shownEvents = summary.events;
  Object.assign(terms, summary.terms);
  document.querySelector("#pulse").textContent = `Block ${when(summary.block, summary.utc)}`;
  const page = PAGES.get(name);
  const parts = page ? await page(summary, id && encodeURIComponent(id), query) : [title("There is no such page")];
  return [summary.trouble && element("p", { class: "alarm", role: "alert" }, summary.trouble), ...parts];
}

async function show() {
  const turn = ++latest;
  const [path, search] = location.hash.slice(2).split("?");
  const [name, id] = path.split("/");
  const query = Object.fromEntries(new URLSearchParams(search));
  const parts = await build(name, id, query).catch((error) => [title("This cannot be shown"), soft(error.message)]);
  // A slow answer must not replace a later page.
  if (turn !== latest) return;
  main.replaceChildren(...parts.filter(Boolean));
  document.title = `${main.querySelector("h1").textContent} · Regnal`;
  for (const tab of document.querySelectorAll("nav a"))
    tab.ariaCurrent = tab.getAttribute("href") === `#/${name}` ? "page" : null;
}

/** Not while the reader is typing, moving by keyboard or reading an event. */
function refresh() {
  if (!main.querySelector(":focus-visible, details[open]")) show();
}

addEventListener("hashchange", async () => {
  await show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("resize", refresh);
await show();
let isFirst = true;
new EventSource("api/stream").addEventListener("message", ({ data }) => {
  if (!isFirst || JSON.parse(data).events !== shownEvents) refresh();
  isFirst = false;
});
