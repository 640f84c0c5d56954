// Switches the test set, the metric and the system, and shows sentences. sentences.py describes the data.
// Users' text enters the page only as text nodes.
"use strict";

const SHOWN = 6;
const data = JSON.parse(document.getElementById("data").textContent);
const systems = new Map(data.systems.map((system) => [system.name, system]));
// What the reader has chosen, as the address keeps it: set, metric, system, find and line.
let chosen = {};
// The same with its defaults, and the sentences that were found.
const state = { set: null, metric: null, system: null, matches: [], match: 0 };

const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
// Words, punctuation and spaces, which joined give the text again, in scripts without spaces too.
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
const words = (text) => Array.from(segmenter.segment(text), ({ segment }) => segment);
const sentences = () => data.sets[state.set];
const outputsOf = (sentence, name) => (Object.hasOwn(sentence.systems, name) ? sentence.systems[name] : undefined);

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const line = (dir, ...parts) => Object.assign(element("dd", "", ...parts), { dir });
const directionOf = (name) => data.directions[state.set].systems[name];

// A system's different outputs, the commonest first, with the words that `other` never wrote.
function outputLines(sentence, name, other) {
  const { runs, reference } = outputsOf(sentence, name);
  const rivals = outputsOf(sentence, other)?.runs.flatMap(([text]) => words(sentence.texts[text]));
  const wanted = reference === undefined ? null : words(sentence.texts[reference]);
  const kind = (word) => (wanted === null ? "" : wanted.includes(word) ? "good" : "bad");
  const decorate = (word) => (!rivals || word === " " || rivals.includes(word) ? word : element("b", kind(word), word));
  const counts = new Map();
  for (const [text] of runs) counts.set(text, (counts.get(text) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]).map(([text, count]) => {
    const row = line(directionOf(name), ...words(sentence.texts[text]).map(decorate));
    if (count < runs.length) row.append(" ", element("small", "", element("bdi", "", `${count} of ${runs.length} runs`)));
    return row;
  });
}

// `pairs` are the systems to show, each with the one that its words are compared with.
function card(sentence, pairs, ...heading) {
  const list = element("dl", "");
  if (sentence.source !== undefined) {
    const mark = (part, position) => (position % 2 ? element("mark", "", part) : part);
    const references = new Map(pairs.map(([name]) => [outputsOf(sentence, name).reference, directionOf(name)]));
    list.append(element("dt", "", "source"), line(data.directions[state.set].source, ...sentence.source.map(mark)));
    list.append(element("dt", "", "reference"), ...[...references].map(([text, dir]) => line(dir, sentence.texts[text])));
  }
  for (const [name, other] of pairs) {
    list.append(element("dt", "", systems.get(name).label), ...outputLines(sentence, name, other));
  }
  return element("article", "", element("p", "aside", ...heading), list);
}

function place(sentence) {
  return `line ${sentence.line}${sentence.image ? ` · ${sentence.image}` : ""}`;
}

function showChanged() {
  const { name, label, baseline: own } = systems.get(state.system);
  // A text-only baseline has no reconstruction, so there the control stands in for it.
  const controls = data.systems.filter((system) => system.control_of === name).map((system) => system.name);
  const baseline = [own, ...controls].find((other) => sentences().some((sentence) => outputsOf(sentence, other)));
  const mean = ({ runs }) => runs.reduce((sum, [, points]) => sum + points, 0) / runs.length;
  const changes = sentences()
    .filter((sentence) => outputsOf(sentence, name) && outputsOf(sentence, baseline))
    .map((sentence) => ({ sentence, gain: mean(sentence.systems[name]) - mean(sentence.systems[baseline]) }));
  byId("against").textContent = changes.length
    ? `${label} against ${systems.get(baseline).label}, by smoothed sentence BLEU, averaged over seeds.`
    : sentences().length
      ? `${label} has no baseline to compare with on ${state.set}.`
      : `These results hold no output for ${state.set}.`;
  for (const [id, sign] of [["gained", 1], ["lost", -1]]) {
    const changed = changes.filter(({ gain }) => sign * gain >= 0.05).sort((a, b) => sign * (b.gain - a.gain));
    const cards = changed.slice(0, SHOWN).map(({ sentence, gain }) => {
      const button = element("button", "", "All systems");
      button.onclick = () => {
        choose({ find: "", line: sentence.line });
        byId("across").scrollIntoView();
      };
      const heading = element("span", "", `${place(sentence)} · ${gain > 0 ? "+" : ""}${gain.toFixed(1)}`);
      return card(sentence, [[baseline, name], [name, baseline]], heading, button);
    });
    byId(id).replaceChildren(...cards);
    byId(id).previousElementSibling.textContent = `${sign > 0 ? "Gained" : "Lost"}: ${changed.length} of ${changes.length}`;
  }
}

// Tokenised text has spaces around its punctuation, and keyboards differ in their quotes, so neither counts.
const typed = (text) =>
  text.normalize("NFKC").toLowerCase().replace(/[‘’‚`]/g, "'").replace(/[“”„«»]/g, '"').replace(/\s+/g, " ")
    .replace(/ ?(\p{P}) ?/gu, "$1").trim();
const bare = (text) => typed(text).normalize("NFD").replace(/[^\p{L}\p{N}]/gu, "");

// A line's number, or else the text as typed, or else its bare letters.
function search(query) {
  const numbered = sentences().filter((sentence) => String(sentence.line) === query.trim());
  if (numbered.length || !query.trim()) return numbered.length ? numbered : sentences();
  for (const form of [typed, bare]) {
    const wanted = form(query);
    const holds = (sentence) =>
      (sentence[form.name] ??= [sentence.source?.join("") ?? "", sentence.image ?? "", ...sentence.texts].map(form))
        .some((text) => text.includes(wanted));
    const found = wanted ? sentences().filter(holds) : [];
    if (found.length) return found;
  }
  return [];
}

// The page can search only what it holds.
function whyNoMatch(query) {
  const last = sentences().at(-1);
  if (!last) return `These results hold no output for ${state.set}.`;
  if (Number(query) > last.line) return `The last line here is ${last.line}.`;
  if (last.source) return "No sentence here has these words.";
  return "No output has these words. To search sources, references and images, give emmt report its --corpus.";
}

function showMatch() {
  state.matches = search((byId("find").value = chosen.find ?? ""));
  state.match = Math.max(state.matches.findIndex(({ line }) => String(line) === String(chosen.line)), 0);
  const count = state.matches.length;
  byId("matches").textContent = count ? `${state.match + 1} of ${count}` : whyNoMatch(chosen.find);
  byId("next").hidden = count < 2;
  const cards = state.matches.slice(state.match, state.match + 1).map((sentence) => {
    const pairs = data.systems.filter(({ name }) => outputsOf(sentence, name)).map((s) => [s.name, s.baseline]);
    return card(sentence, pairs, place(sentence));
  });
  byId("sentence").replaceChildren(...cards);
}

function showCurves() {
  const { name, baseline } = systems.get(state.system);
  for (const curve of all("polyline")) {
    curve.classList.toggle("dashed", curve.dataset.system === baseline);
    const faded = curve.classList.toggle("faded", ![name, baseline].includes(curve.dataset.system));
    if (!faded) curve.parentNode.append(curve); // to the front
  }
}

// How wide a table is depends on its columns and labels, so no one width of screen tells when it has to be stacked.
function fitTables() {
  for (const section of all("section:has(table):not([hidden])")) {
    section.classList.remove("stacked");
    const overflows = (table) => table.offsetWidth > table.parentNode.clientWidth;
    section.classList.toggle("stacked", [...section.querySelectorAll("table")].some(overflows));
  }
}

function show() {
  const offered = (key) => all(`nav [data-key=${key}]`).map((button) => button.value);
  const pick = (key, otherwise) => (offered(key).includes(chosen[key]) ? chosen[key] : (otherwise ?? offered(key)[0]));
  const compared = data.systems.find(({ baseline }) => systems.has(baseline));
  Object.assign(state, { set: pick("set"), metric: pick("metric"), system: pick("system", compared?.name) });
  for (const button of all("[data-key]")) button.setAttribute("aria-pressed", button.value === state[button.dataset.key]);
  for (const part of all("[data-set], [data-metric]")) {
    part.hidden = ["set", "metric"].some((key) => (part.dataset[key] ?? state[key]) !== state[key]);
  }
  fitTables();
  // The chosen system's verdict, or the experiment's own if it has none.
  const verdicts = all(".scores:not([hidden]) .verdict");
  const own = verdicts.find((verdict) => verdict.dataset.system === chosen.system);
  for (const verdict of verdicts) verdict.hidden = own ? verdict !== own : !verdict.classList.contains("standing");
  if (systems.size) for (const part of [showCurves, showChanged, showMatch]) part();
}

function choose(change, redraw = show) {
  chosen = { ...chosen, ...change };
  redraw();
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(chosen).filter(([, value]) => value))}`);
}

function readAddress() {
  chosen = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  show();
  if (chosen.line || chosen.find) byId("across")?.scrollIntoView();
}

for (const button of all("[data-key]")) button.onclick = () => choose({ [button.dataset.key]: button.value });
if (systems.size) {
  byId("find").oninput = () => choose({ find: byId("find").value, line: "" }, showMatch);
  byId("next").onclick = () => choose({ line: (state.matches[state.match + 1] ?? state.matches[0]).line }, showMatch);
}
onresize = fitTables;
onhashchange = readAddress;
readAddress();
