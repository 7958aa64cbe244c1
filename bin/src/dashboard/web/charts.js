import { element, percent, score, terms } from "./parts.js";

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

/** Each score by block, with the reigns in a band below and a line where each version begins. */
export function timeline(runs, reigns, versions, now) {
  const [width, floor] = [document.querySelector("main").clientWidth - 66, 210];
  const first = Math.min(...runs.map((run) => run.block));
  const [scores, notch] = [runs.map((run) => run.score), terms.top / 20];
  const below = Math.floor(Math.min(...scores) / notch - 0.2) * notch;
  const [lowest, highest] = terms.has_standing_scores
    ? [Math.max(0, below), terms.top]
    : [below, Math.ceil(Math.max(...scores) / notch + 0.2) * notch];
  const [x, y] = [scale(first, now, 56, width - 12), scale(lowest, highest, floor, 24)];
  const label = (left, top, text, anchor = "start") =>
    element("text", { x: left, y: top, "text-anchor": anchor }, text);

  const grid = [0, 1, 2, 3, 4].flatMap((step) => {
    const value = highest - (step * (highest - lowest)) / 4;
    return [
      element("line", { class: "grid", x1: 46, x2: width, y1: y(value), y2: y(value) }),
      label(40, y(value) + 4, value.toFixed(terms.decimals - 1), "end"),
    ];
  });
  const opened = versions.filter((version) => terms.has_standing_scores && version.block >= first);
  const boundaries = opened.flatMap(({ block, version }, index) => [
    element("line", { class: "boundary", x1: x(block), x2: x(block), y1: 16, y2: floor }),
    index % Math.ceil((opened.length * 40) / width) === 0 && label(x(block), 11, `v${version}`, "middle"),
  ]);
  const shown = reigns.filter((reign) => (reign.to_block ?? now) >= first);
  const band = shown.flatMap((reign) => {
    const [from, to] = [x(Math.max(first, reign.from_block)), x(reign.to_block ?? now)];
    const shape = { class: "crowned", x: from, y: floor + 12, width: Math.max(2, to - from), height: 10, rx: 3 };
    const sharers = shown.filter((other) => other.from_block === reign.from_block && other.to_block === reign.to_block);
    const name = sharers.map((other) => other.model).join(", ");
    const isLabelled = sharers[0] === reign && to - from > 8 * name.length;
    return [element("rect", shape, element("title", {}, name)), isLabelled && label(from, floor + 38, name)];
  });
  // A king's score stands until its reign or its version ends.
  const bars = shown.flatMap((reign) =>
    runs
      .filter((run) => terms.has_standing_scores && run.hotkey === reign.hotkey && run.block <= (reign.to_block ?? now))
      .map((run) => {
        const end = Math.min(
          reign.to_block ?? now,
          versions.find(({ version }) => version > run.version)?.block ?? now,
        );
        return element("line", {
          class: "king-score",
          x1: x(run.block),
          x2: x(Math.max(run.block, end)),
          y1: y(run.score),
          y2: y(run.score),
        });
      }),
  );
  const dots = runs.map((run) => {
    const isKing = shown.some((reign) => reign.hotkey === run.hotkey);
    const shape = {
      class: isKing ? "crowned" : "dot",
      cx: x(run.block),
      cy: y(run.score),
      r: isKing ? 6 : runs.length > 200 ? 2.5 : 4.5,
    };
    const dot = element(
      "circle",
      shape,
      element("title", {}, `${run.model}: ${score(run.score)} on ${terms.window} ${run.version}`),
    );
    dot.addEventListener("click", () => location.assign(`#/runs/${run.event}`));
    return dot;
  });
  const axis = [
    label(x(first), floor + 58, `block ${first.toLocaleString("en")}`),
    label(x(now), floor + 58, now.toLocaleString("en"), "end"),
  ];
  return element(
    "svg",
    { width, height: floor + 64, role: "img", "aria-label": "Scores and reigns by block" },
    grid,
    boundaries,
    band,
    bars,
    dots,
    axis,
  );
}

/** A share of one, with its interval if it has one. */
export function bar(share, interval) {
  const width = 160;
  return element(
    "svg",
    { width, height: 22, role: "img", "aria-label": percent(share) },
    element("rect", { class: "track", y: 7, width, height: 8, rx: 4 }),
    element("rect", { class: "bar", y: 7, width: Math.min(1, Math.max(0, share)) * width, height: 8, rx: 4 }),
    interval && element("line", { class: "whisker", x1: interval[0] * width, x2: interval[1] * width, y1: 19, y2: 19 }),
  );
}
