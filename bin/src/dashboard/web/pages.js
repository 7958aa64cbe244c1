import { bar, timeline } from "./charts.js";
import {
  api,
  capital,
  card,
  element,
  figure,
  hotkey,
  line,
  link,
  PAGE,
  pager,
  panel,
  percent,
  row,
  score,
  soft,
  table,
  terms,
  tile,
  title,
  when,
} from "./parts.js";

const eventLink = (event) => link(`events?offset=${event}`, `event ${event}`);
const runLink = (run, text) => link(`runs/${run.event}`, text);
const story = (steps) =>
  table(
    ["Block", "What happened", ""],
    steps.map((step) => [when(step.block, step.utc), step.text, eventLink(step.event)]),
  );

function kingCard({ reign, run }) {
  return element(
    "section",
    { class: "king" },
    soft(`${terms.king} of the ${reign.lane} lane`),
    figure(run ? runLink(run, reign.model) : reign.model),
    soft(hotkey(reign.hotkey), ` · ${reign.defences} ${reign.defences === 1 ? "defence" : "defences"}`),
  );
}

async function kings(summary, _, query) {
  const [reigns, recent, runs] = await Promise.all([
    api("reigns", query),
    api("reigns", { limit: 1000 }),
    api("runs", { limit: 1000 }),
  ]);
  const charts = [...new Set(runs.items.map((run) => run.lane))].map((lane) => {
    const [own, reigned, versions] = [runs.items, recent.items, summary.versions].map((all) =>
      all.filter((one) => one.lane === lane),
    );
    return card(
      `Scores and reigns in the ${lane} lane`,
      timeline(own, reigned, versions, summary.block),
      soft(
        terms.has_standing_scores
          ? "Gold marks kings. A dashed line begins a benchmark version, and scores across one are not comparable."
          : `Gold marks ${terms.king.toLowerCase()}s. Each ${terms.window} has samples of its own, so only scores within one are paired.`,
      ),
    );
  });
  const bars = summary.kings
    .filter(({ run }) => run && terms.has_standing_scores)
    .map(({ run }) =>
      tile(
        `Score to beat: ${run.lane}`,
        score(run.score + terms.margin),
        `${score(run.score)} on version ${run.version}, and the margin`,
      ),
    );
  const reignRow = (reign) => [
    reign.model,
    hotkey(reign.hotkey),
    reign.adopted
      ? "adopted"
      : `${score(reign.score)} (${terms.window} ${reign.window})${reign.voided ? ", voided" : ""}`,
    when(reign.from_block, reign.from_utc),
    reign.to_block == null ? "now" : when(reign.to_block, reign.to_utc),
  ];
  const weightRow = (weight) => [
    weight.uid,
    weight.burn ? "Burned" : weight.hotkey && hotkey(weight.hotkey),
    bar(weight.intended),
    percent(weight.intended),
    percent(weight.applied),
  ];
  return [
    title(`${terms.king}s`),
    row(
      summary.kings.length ? summary.kings.map(kingCard) : tile(terms.king, "Vacant"),
      bars,
      terms.next_slot ? tile("Next slot", terms.next_slot.slice(0, 14), terms.next_slot.slice(15)) : null,
      tile("In the queue", link("queue", summary.queue)),
    ),
    ...terms.panels.kings.map(panel),
    ...charts,
    card(
      "Reigns",
      table(["Model", "Hotkey", "Crowned with", "From", "To"], reigns.items.map(reignRow)),
      pager("", query, reigns),
    ),
    card("Weights", table(["Uid", "Paid", "", "Intended", "Applied on chain"], summary.weights.map(weightRow))),
  ];
}

async function leaderboard(summary, _, query) {
  const chosen = { ...summary.versions.at(-1), ...query };
  if (chosen.version == null) return [title("Leaderboard"), soft(`There has been no ${terms.window} yet.`)];
  const wanted = { lane: chosen.lane, version: chosen.version };
  const runs = await api("runs", { ...wanted, offset: query.offset ?? 0 });
  const others = summary.versions
    .slice(-60)
    .map(({ lane, version }) => link(`leaderboard?lane=${lane}&version=${version}`, `${lane} ${version}`));
  const ranked = runs.items.map((run, place) => [
    runs.offset + place + 1,
    runLink(run, run.model),
    hotkey(run.hotkey),
    bar(run.score / terms.top),
    score(run.score),
    when(run.block, run.utc),
  ]);
  return [
    title("Leaderboard"),
    element("p", { class: "links" }, others),
    card(
      `${capital(terms.window)} ${chosen.version} of the ${chosen.lane} lane`,
      table(["", "Model", "Hotkey", "", "Score", "Block"], ranked),
      pager("leaderboard", wanted, runs),
    ),
  ];
}

function onDraw(feedback, rivals) {
  const areas = feedback.areas.map((of) => [
    of.area,
    bar(of.score / 100),
    score(of.score),
    score(of.rival),
    score(of.points_lost),
  ]);
  const others = rivals.map((of) => [
    of.model,
    of.role,
    score(of.score),
    `${score(of.gain)} ± ${score(of.se)}`,
    of.bits.toFixed(4),
  ]);
  return [
    row(
      tile("Score", score(feedback.score)),
      tile("Competence", score(feedback.competence)),
      tile("Gain over the best other", score(feedback.gain), feedback.rival),
    ),
    card("By area", table(["Area", "", "Score", "Best other model", "Points lost"], areas)),
    card("Against the draw's other models", table(["Model", "As", "Score", "Gain", "Divergence in bits"], others)),
  ];
}

async function evaluation(_, event) {
  const { run, profile, report, feedback, rivals, panels, steps } = await api(`runs/${event}`);
  const head = [
    title(run.model),
    soft(
      `The ${run.kind} run of `,
      hotkey(run.hotkey),
      ` on ${terms.window} ${run.version}, at block ${when(run.block, run.utc)}, on ${profile.hardware.name} in ${profile.precision}. It is `,
      eventLink(run.event),
      ".",
    ),
  ];
  if (feedback) return [...head, ...onDraw(feedback, rivals), card("What followed", story(steps))];
  if (!report) return [...head, ...(panels ?? []).map(panel), card("What followed", story(steps))];
  const range = ({ interval }) => `${percent(interval[0])} to ${percent(interval[1])}`;
  const [all, coarse] = [report.combined, report.real_or_fake.combined];
  const sources = report.sources
    .filter((of) => of.samples > 0)
    .map((of) => [of.source, of.label, of.samples, bar(of.accuracy, of.interval), percent(of.accuracy), range(of)]);
  return [
    ...head,
    row(
      tile("Score", score(run.score)),
      tile("Accuracy", percent(all.accuracy), range(all)),
      tile("Real or fake", percent(coarse.accuracy), range(coarse)),
      tile("Samples", all.samples.toLocaleString("en")),
    ),
    card("By dataset", table(["Dataset", "Label", "Samples", "", "Accuracy", "95% interval"], sources)),
    card(
      "Confusion",
      table(
        ["Label, then prediction", ...report.classes],
        report.confusion.map((counts, label) => [report.classes[label], ...counts]),
      ),
    ),
    card("What followed", story(steps)),
  ];
}

async function queue(summary, _, query) {
  const waiting = await api("queue", query);
  const { stages } = terms;
  const rows = waiting.items.map((one, place) => [
    waiting.offset + place + 1,
    hotkey(one.hotkey),
    one.coldkey ? `${one.coldkey.slice(0, 8)}…` : "–",
    one.model ?? "–",
    when(one.block),
    bar((stages.indexOf(one.stage) + 1) / (stages.length + 1)),
    one.stage,
    one.reasons.map((reason) => line(reason)),
  ]);
  return [
    title("Queue"),
    summary.paused && line("The operator has paused evaluation."),
    card(
      "In their order",
      table(["", "Hotkey", "Coldkey", "Model", "Committed", "", "Stage", "Why"], rows, "Nothing is waiting."),
      pager("queue", query, waiting),
    ),
  ];
}

async function miner(address) {
  const { explanation, runs } = await api(`hotkeys/${address}`);
  const rows = runs.map((run) => [
    runLink(run, run.model),
    run.kind,
    run.version,
    score(run.score),
    when(run.block, run.utc),
  ]);
  return [
    title(runs[0]?.model ?? "A hotkey"),
    soft(explanation.hotkey),
    card(
      "Where it stands",
      explanation.standing.map((sentence) => line(`${sentence}.`)),
    ),
    card("Runs", table(["Model", "Kind", capital(terms.window), "Score", "Block"], rows)),
    card("Its story", story(explanation.events)),
  ];
}

async function hotkeys(_, address, query) {
  if (address) return miner(address);
  const found = await api("hotkeys", query);
  const search = element(
    "form",
    { role: "search" },
    element("input", {
      type: "search",
      name: "q",
      value: query.q ?? "",
      placeholder: "A hotkey or a model, then Enter",
      "aria-label": "Search",
    }),
  );
  search.addEventListener("submit", (submission) => {
    submission.preventDefault();
    location.assign(`#/hotkeys?${new URLSearchParams({ q: search.q.value })}`);
  });
  const rows = found.items.map((one) => [
    hotkey(one.hotkey),
    one.uid ?? "–",
    one.model ?? "–",
    percent(one.share),
    [one.status && `${capital(one.status)}. `, one.latest?.text],
  ]);
  return [
    title("Hotkeys"),
    search,
    card(
      `${found.total} found`,
      table(["Hotkey", "Uid", "Model", "Paid", "Latest"], rows, "None matches."),
      pager("hotkeys", query, found),
    ),
  ];
}

function age(utc) {
  const minutes = Math.max(0, Math.round((Date.now() - Date.parse(utc)) / 60000));
  return minutes < 120
    ? `${minutes} min ago`
    : minutes < 2880
      ? `${Math.round(minutes / 60)} h ago`
      : `${Math.round(minutes / 1440)} days ago`;
}

function validator(summary) {
  const waits = summary.waits.map(({ stage, count, p50, p90, p99 }) => [stage, count, p50, p90, p99]);
  const workers = summary.workers.map(({ record, set_aside }) => [
    record.name,
    record.hardware.name,
    set_aside ? "Set aside" : "Trusted",
    record.shards,
    record.samples,
    record.confirmed,
    record.last_block,
  ]);
  return [
    title("Validator"),
    soft(summary.validator ?? "No hotkey vouches for this log"),
    row(
      tile(
        "Mode",
        summary.shadow ? "Shadow" : "Live",
        summary.netuid == null ? "A simulated subnet" : `Subnet ${summary.netuid}`,
      ),
      tile("Last logged block", summary.utc ? age(summary.utc) : "None", when(summary.block, summary.utc)),
      tile(
        "Weights applied",
        summary.applied_at == null ? "Never" : `${summary.block - summary.applied_at} blocks`,
        "before that block",
      ),
    ),
    ...terms.panels.validator.map(panel),
    workers.length > 0 &&
      card("Remote workers", table(["Name", "Device", "", "Shards", "Samples", "Confirmed", "Last block"], workers)),
    card("Blocks from a commitment to its…", table(["Stage", "Count", "Median", "90th percentile", "99th"], waits)),
    card(
      "Alarms",
      table(
        ["Kind", ""],
        summary.alarms.map(({ key, text }) => [key, text]),
        "None is open.",
      ),
    ),
  ];
}

/** An event is its kind wrapped around its content, as in `{"Observed": {"Block": …}}`. */
function kind(content) {
  const [outer, inner] = Object.entries(content)[0];
  return outer === "Genesis" ? outer : typeof inner === "string" ? inner : Object.keys(inner)[0];
}

async function events(summary, _, query) {
  const page = await api("events", { offset: query.offset ?? Math.max(0, summary.events - PAGE) });
  const detail = ({ sentence, content }) =>
    element(
      "details",
      {},
      element("summary", {}, sentence ?? kind(content)),
      element("pre", {}, JSON.stringify(content, null, 1)),
    );
  const rows = page.items.map((item) => [
    link(`events?offset=${item.event}`, item.event),
    when(item.block, item.utc),
    detail(item),
  ]);
  return [
    title("The log"),
    card("Events", table(["Event", "Block", ""], rows), pager("events", {}, page)),
    card(
      "Signed checkpoint",
      element("pre", {}, summary.checkpoint),
      soft("This page trusts the log. `regnal audit` does not."),
    ),
  ];
}

export const PAGES = new Map(
  Object.entries({ "": kings, leaderboard, runs: evaluation, queue, hotkeys, validator, events }),
);
