// Outside text enters the page only through append(), which makes text nodes.
const $ = (id) => document.getElementById(id);
const { agents, cases, trials } = JSON.parse($("data").textContent);
const PAGE = { cases: 100, squares: 1500, perCell: 20, trials: 25 };
const STATUS = { passed: "passed", failed: "failed", infra_error: "infra error", not_run: "not run", unscored: "unscored" };
const EVENT = { message: "Agent", reasoning: "Reasoning", tool_call: "Tool call", tool_result: "Result", failed: "Failed", error: "Error" };
const REMARKS = { errors: "Errors", findings: "Findings", warnings: "Refused installs", refused: "Refused hosts", steps: "Steps" };
let matching = trials;
let rows = [];
let current = null;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const quiet = (...children) => html("p", { class: "quiet small" }, children);
const nameOf = (trial) => `${cases[trial.case]} · ${agents[trial.agent].label} · attempt ${trial.attempt}`;
const tone = (trial) => `chip ${trial.review && trial.status === "passed" ? "review" : trial.status}`;
const badge = (trial) => html("span", { class: tone(trial) }, tone(trial).endsWith("review") ? "to review" : STATUS[trial.status]);
const percent = (share) => `${Math.round(share * 100)}%`;
const dollars = (amount) => `$${Number(amount.toPrecision(3))}`;

function plot() {
  const points = agents.map((agent, index) => ({ ...agent, number: index + 1 })).filter((a) => a.cost !== null && a.rate.trials);
  if (!points.length) return $("plot").append(quiet("No agent has both a verdict and a known cost."));
  const most = Math.max(...points.map((point) => point.cost)) * 1.05 || 1;
  const unit = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].find((factor) => factor * unit * 5 >= most) * unit;
  const steps = Math.ceil(most / step);
  const x = (cost) => 46 + (cost / step / steps) * 346;
  const y = (share) => 214 - share * 198;
  const grid = [
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("line", { class: "track", x1: x(0), x2: x(step * steps), y1: y(share), y2: y(share) }),
      svg("text", { x: 18, y: y(share) }, percent(share)),
    ]),
    Array.from({ length: steps + 1 }, (_, n) => svg("text", { x: x(step * n), y: 233 }, dollars(step * n))),
  ];
  const says = (p) => `${p.label}: ${percent(p.rate.rate)} at ${p.lowerBound ? "≥" : ""}${dollars(p.cost)}`;
  const bars = points.map((p) => svg("line", { class: "span", x1: x(p.cost), x2: x(p.cost), y1: y(p.rate.low), y2: y(p.rate.high) }));
  const dots = points.toReversed().map((p) =>
    svg("g", { class: "dot", transform: `translate(${x(p.cost)} ${y(p.rate.rate)})` },
      svg("title", {}, says(p)), svg("circle", { r: 9 }), svg("text", {}, String(p.number)),
      p.lowerBound && svg("path", { class: "span", d: "M12 -5l5 5l-5 5", fill: "none" })));
  const axis = svg("text", { x: 219, y: 251 }, "Cost of a trial. Numbers are the leaderboard's.");
  $("plot").append(svg("svg", { viewBox: "0 0 420 260", role: "img", "aria-label": points.map(says).join("; ") }, grid, bars, dots, axis));
  if (points.some((point) => point.lowerBound)) $("plot").append(quiet("An arrow marks a cost that is a lower bound."));
  if (points.length < agents.length) $("plot").append(quiet("Agents with no verdict or no known cost are left out."));
}

function filter() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [agent, status] = [$("agent").value, $("status").value];
  matching = trials.filter((trial) =>
    (!agent || trial.agent === Number(agent)) &&
    (!status || trial.status === status || trial[status]) &&
    words.every((word) => `${nameOf(trial)} ${trial.reason}`.toLowerCase().includes(word)));
  $("shown").value = `${matching.length.toLocaleString("en")} of ${trials.length.toLocaleString("en")} trials`;
  const columns = [...agents.keys()].filter((index) => !agent || index === Number(agent));
  rows = [];
  for (const trial of matching) (rows[trial.case] ??= columns.map(() => []))[columns.indexOf(trial.agent)].push(trial);
  rows = rows.filter(Boolean);
  const heads = ["Case", ...columns.map((index) => agents[index].label)].map((text) => html("th", {}, text));
  $("matrix").replaceChildren(html("thead", {}, html("tr", {}, heads)), html("tbody", {}));
  $("trials").replaceChildren();
  moreCases();
  moreTrials();
  $("matrix").querySelector("button")?.setAttribute("tabindex", 0);
}

// The matrix and the list grow on request, so that a large run opens as quickly as a small one.
function moreCases() {
  const body = $("matrix").tBodies[0];
  const square = (trial) =>
    html("button", { class: tone(trial), tabindex: -1, title: trial.reason, "aria-label": `${nameOf(trial)}: ${badge(trial).textContent}`, onclick: () => show(trial) }, trial.mark);
  const squares = (own, from) => [
    own.slice(from, from + PAGE.perCell).map(square),
    own.length > from + PAGE.perCell && html("button", { class: "chip", tabindex: -1, onclick: ({ target }) => {
      const added = squares(own, from + PAGE.perCell).flat().filter(Boolean);
      target.replaceWith(...added);
      added[0].focus();
    } }, `+${own.length - from - PAGE.perCell}`),
  ];
  let room = PAGE.squares;
  for (const row of rows.slice(body.rows.length, body.rows.length + PAGE.cases)) {
    const cells = row.map((own) => html("td", {}, squares(own.sort((a, b) => a.attempt - b.attempt), 0)));
    body.append(html("tr", {}, html("th", { scope: "row" }, cases[row.find((own) => own.length)[0].case]), cells));
    if ((room -= body.lastChild.querySelectorAll("button").length) < 0) break;
  }
  $("more-cases").hidden = body.rows.length === rows.length;
}

function moreTrials() {
  const from = $("trials").children.length;
  const items = matching.slice(from, from + Math.max(from, PAGE.trials)).map((trial) =>
    html("li", {}, html("button", { onclick: () => show(trial) }, badge(trial), html("span", {}, nameOf(trial)), html("span", { class: "quiet" }, trial.reason))));
  $("trials").append(...items);
  $("more-trials").hidden = from + items.length === matching.length;
  return items[0]?.firstChild;
}

function replay(trial) {
  const relative = `${trial.href}scripts/replay.sh`;
  const escaped = location.protocol === "file:" ? new URL(relative, location).pathname : `./${relative}`;
  const path = escaped.replace(/(%[0-9a-f]{2})+/gi, (run) => new TextDecoder().decode(Uint8Array.from(run.slice(1).split("%"), (byte) => parseInt(byte, 16))));
  const command = `${/^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`} judge`;
  const copy = ({ target }) => navigator.clipboard.writeText(command).then(() => (target.textContent = "Copied"));
  return html("div", { class: "block command" }, html("pre", { id: "replay" }, command), navigator.clipboard && html("button", { onclick: copy }, "Copy"));
}

function details(trial) {
  const part = (title, ...content) => [html("h3", {}, title), content];
  const block = (kind, heading, text) => html("div", { class: `block ${kind}` }, heading && html("div", { class: "quiet small" }, heading), html("pre", {}, text));
  const link = (name, text = name) => html("a", { href: trial.href + encodeURIComponent(name) }, text);
  const list = (lines) => html("ul", {}, lines.map((line) => html("li", {}, line)));
  const [input, cached, output] = (trial.tokens ?? []).map((number) => number?.toLocaleString("en"));
  const facts = {
    "Tests passed": trial.tests, "The solve ended": trial.ending, Tries: trial.tries?.toString(), Cost: trial.cost,
    "Input tokens": input, "Of them cached": cached, "Output tokens": output,
    Seconds: Object.entries(trial.seconds ?? {}).map(([phase, seconds]) => `${phase} ${seconds}`).join(", "),
  };
  const untold = trial.failedCount - trial.failedTests?.length;
  return [
    html("p", {}, badge(trial), " ", trial.reason),
    trial.timedOut && quiet("The judge timed out. --test-timeout-sec gives it longer."),
    html("dl", {}, Object.entries(facts).map(([name, value]) => value && html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
    trial.href && html("p", { class: "links small" }, link("", "The trial's folder"), (trial.links ?? []).map((name) => link(name))),
    Object.entries(REMARKS).map(([key, title]) => trial[key] && part(title, list(trial[key]))),
    trial.failedCount && part(`Tests that did not pass (${trial.failedCount})`,
      trial.failedTests.map(([id, status, message], index) =>
        html("details", { class: `block ${status}`, ...(index ? {} : { open: "" }) }, html("summary", {}, `${id} · ${status}`), html("pre", {}, message))),
      untold && quiet(`${untold} more are in `, link("final_report.json"), ".")),
    trial.cause && part(trial.causeName, block("", "", trial.cause), quiet("In full: ", link(trial.causeName))),
    trial.href && (trial.links?.includes("scripts") ?? true) && part("Judge it again", replay(trial)),
    (trial.events || trial.log) && part(trial.events ? "Transcript" : "The agent's log",
      trial.events?.map(([kind, tool, text]) => block(kind, [EVENT[kind], tool].filter(Boolean).join(" · "), text)) ?? block("", "", trial.log),
      quiet("In full: ", link("agent.log"))),
    trial.files && part("Files",
      block("", "", trial.files.map(([name, size]) => `${size.toLocaleString("en").padStart(11)}  ${name}`).join("\n") || "The workspace is empty."),
      trial.filesCut && quiet("There are more in ", link("workspace.tar.gz"), ".")),
    trial.href && (!trial.links || trial.remarksCut) && part("Not on this page",
      quiet("The page's room for excerpts went to the trials before this one. See ", link("trial.json"), ", ", link("final_report.json"), " and ", link("agent.log"), ".")),
  ];
}

function show(trial) {
  if (!trial) return;
  current = trial;
  $("trial-title").textContent = nameOf(trial);
  $("trial-body").replaceChildren(html("div", {}, details(trial)));
  if (!$("trial").open) $("trial").showModal();
  $("trial-body").scrollTop = 0;
  for (const [id, by] of [["previous", -1], ["next", 1]]) {
    if (!neighbour(by) && document.activeElement === $(id)) $("trial-body").focus();
    $(id).disabled = !neighbour(by);
  }
  history.replaceState(null, "", `#${encodeURIComponent(nameOf(trial))}`);
}
const neighbour = (by) => matching[matching.indexOf(current) + by];

// The matrix is one tab stop, and the arrow keys move within it.
$("matrix").addEventListener("focusin", ({ target }) => {
  $("matrix").querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  target.tabIndex = 0;
});
$("matrix").onkeydown = (event) => {
  const row = event.target.closest("tr");
  const inRow = (tr) => [...(tr?.querySelectorAll("button") ?? [])];
  const left = event.target.getBoundingClientRect().left;
  const distance = (button) => Math.abs(button.getBoundingClientRect().left - left);
  const nearest = (tr) => inRow(tr).sort((a, b) => distance(a) - distance(b))[0];
  const moves = {
    ArrowLeft: () => inRow(row)[inRow(row).indexOf(event.target) - 1],
    ArrowRight: () => inRow(row)[inRow(row).indexOf(event.target) + 1],
    ArrowUp: () => nearest(row.previousSibling),
    ArrowDown: () => nearest(row.nextSibling),
  };
  if (!moves[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  moves[event.key]()?.focus();
};
document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if ($("trial").open) {
    const by = { j: 1, ArrowRight: 1, k: -1, ArrowLeft: -1 }[event.key];
    if (by) show(neighbour(by));
  } else if (event.key === "/" && event.target !== $("search")) {
    event.preventDefault();
    $("search").focus();
  }
};
$("previous").onclick = () => show(neighbour(-1));
$("next").onclick = () => show(neighbour(1));
$("close").onclick = () => $("trial").close();
$("trial").onmousedown = ({ target }) => target === $("trial") && $("trial").close();
$("trial").onclose = () => $("trial").open || history.replaceState(null, "", location.pathname + location.search);
$("more-trials").onclick = () => moreTrials().focus();
$("more-cases").onclick = () => {
  const from = $("matrix").rows.length;
  moreCases();
  $("matrix").rows[from].querySelector("button").focus();
};
$("filters").oninput = filter;
$("agent").append(...agents.map((agent, index) => html("option", { value: index }, agent.label)));
plot();
filter();
if (location.hash) show(trials.find((trial) => location.hash === `#${encodeURIComponent(nameOf(trial))}`));
