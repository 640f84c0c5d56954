"use strict";

const byId = (id) => document.getElementById(id);
const fields = [...document.querySelectorAll("textarea")];
const touched = new Set();
// It holds the writer's name, a draft for each unfinished caption, which of those was open, and which were skipped.
const storage = openStorage();
const writer = (storage.writer ??= crypto.getRandomValues(new Uint32Array(3)).join("-"));
const DOUBLE_CLICK_MS = 500;
let caption = storage.open ?? null;
// The stored answer that this tab knows of, and the answers that it has sent, whose replies may have been lost.
let saved = null;
let sent = [];
let clicked = -Infinity;
let busy = false;
let timer = null;

function openStorage() {
  try {
    return localStorage ?? {};
  } catch {
    return {}; // storage is blocked
  }
}

function keepDraft() {
  storage[`draft ${caption}`] = typed();
  storage.open = caption;
}

function dropDraft() {
  delete storage[`draft ${caption}`];
  if (storage.open === caption) delete storage.open;
}

function goTo(field) {
  field.focus({ preventScroll: true });
  field.parentElement.scrollIntoView({ block: "nearest" }); // with its label and its verdict
}

function say(message, level = "") {
  byId("status").textContent = message;
  byId("status").className = level;
}

const texts = () => Object.fromEntries(fields.map((field) => [field.id, field.value]));
const typed = () => JSON.stringify(texts());
const skipped = () => JSON.parse(storage.skipped ?? "[]").filter((one) => storage[`draft ${one}`]);

async function send(step, more = {}) {
  try {
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify({ writer, caption, ...texts(), ...more });
    const request = { method: "POST", headers, body, signal: AbortSignal.timeout(30000) };
    return await (await fetch(step + location.search, request)).json();
  } catch {
    return { error: "The server did not answer. Your text is still here; please try again." };
  }
}

function showVerdict(field, { level, message }) {
  field.parentElement.className = `field ${level}`;
  field.setAttribute("aria-invalid", level === "reject");
  byId(`${field.id}-verdict`).textContent = level === "ok" ? "Looks right." : message;
}

async function sendAnswer() {
  const reply = await send("answer", { replaces: saved });
  const ours = (earlier) => fields.every(({ id }) => earlier[id].normalize() === reply.saved[id]);
  if (reply.saved && sent.some(ours)) return send("answer", { replaces: reply.saved });
  if (!reply.saved) sent.push(texts());
  return reply;
}

// Below each field, the text that stands in the way of the writer's own.
function showOthers(label, others) {
  for (const { id } of fields) {
    const note = byId(`${id}-other`);
    note.hidden = !others[id];
    note.firstChild.textContent = label;
    note.lastChild.textContent = others[id] ?? "";
  }
}

function showSaved(answer) {
  saved = answer;
  byId("mending").hidden = byId("keep").hidden = !saved;
  byId("skip").hidden = Boolean(saved);
  byId("save").textContent = saved ? "Replace the saved answer" : "Save and go on";
}

function outcome(reply, message) {
  if (!reply.unused?.length) return [message, "ok"];
  if (reply.unused.length === fields.length) return ["Someone else answered first, so yours will not be used.", "warn"];
  return [`Saved, except the ${new Intl.ListFormat("en").format(reply.unused)}, which someone else wrote.`, "warn"];
}

function showCaption(reply) {
  caption = reply.caption;
  sent = [];
  storage.skipped = JSON.stringify(skipped().filter((one) => one !== caption));
  byId("unskip").hidden = !skipped().length;
  Object.assign(byId("bar"), { max: reply.total, value: reply.done });
  const [done, total, yours] = [reply.done, reply.total, reply.yours].map((count) => count.toLocaleString("en"));
  byId("progress").textContent = `${done} of ${total} captions done, ${yours} by you`;
  byId("work").hidden = caption === null;
  showSaved(reply.saved);
  showOthers("Someone else has written this, and theirs will be used:", reply.taken);
  byId("back").hidden = Boolean(reply.saved) || !reply.can_go_back;
  if (caption === null) {
    const rest = reply.done < reply.total ? "The other captions are with other people, or you skipped them." : "";
    const { textContent, className } = byId("status");
    return say(`${textContent} Nothing is left for you. Thank you! ${rest}`.trim(), className);
  }
  // Otherwise the old picture would stay beside the new caption while the new one loads.
  byId("picture").removeAttribute("src");
  byId("picture").src = `image/${caption}${location.search}`;
  byId("caption").textContent = reply.text;
  touched.clear();
  const draft = JSON.parse(storage[`draft ${caption}`] ?? "null");
  for (const field of fields) {
    field.value = (draft ?? reply.saved)?.[field.id] ?? reply.taken[field.id] ?? reply.text;
    showVerdict(field, { level: "", message: "" });
  }
  if (draft) keepDraft();
  scrollTo(0, 0);
  goTo(fields[0]);
}

async function check() {
  const asked = caption + typed();
  const { verdicts } = await send("check");
  if (verdicts && asked === caption + typed()) touched.forEach((field) => showVerdict(field, verdicts[field.id]));
}

function setBusy(value) {
  busy = value;
  // What was typed while an answer is under way would be in neither that answer nor the next.
  for (const field of fields) field.readOnly = value;
}

async function advance(step, message, more) {
  if (busy) return;
  clearTimeout(timer);
  setBusy(true);
  const reply = await (step === "answer" ? sendAnswer() : send(step, more));
  setBusy(false);
  if (!reply.error) {
    say(...outcome(reply, message));
    if (step === "answer" || step === "next") dropDraft();
    if (step === "skip" && touched.size) keepDraft(); // another tab may have dropped it
    if (step === "skip" && storage[`draft ${caption}`]) {
      storage.skipped = JSON.stringify([...skipped(), caption]);
      delete storage.open;
      say("Skipped. What you typed is kept, and you can return to it.", "ok");
    }
    return showCaption(reply);
  }
  say(reply.error, "reject");
  if (reply.saved) {
    showSaved(reply.saved);
    const different = fields.filter(({ id, value }) => value !== saved[id]);
    showOthers("Your saved answer:", Object.fromEntries(different.map(({ id }) => [id, saved[id]])));
    goTo(different[0] ?? fields[0]);
  }
  if (reply.verdicts) {
    for (const field of fields) {
      touched.add(field);
      showVerdict(field, reply.verdicts[field.id]);
    }
    goTo(fields.find((field) => reply.verdicts[field.id].level === "reject"));
  }
}

fields.forEach((field, index) => {
  field.addEventListener("input", () => {
    touched.add(field);
    keepDraft();
    clicked = -Infinity;
    say("");
    clearTimeout(timer);
    timer = setTimeout(check, 300);
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (event.repeat) return;
    if (index + 1 < fields.length) goTo(fields[index + 1]);
    else byId("form").requestSubmit();
  });
});
byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  advance("answer", "Saved.");
});
byId("skip").addEventListener("click", () => advance("skip", "Skipped."));
byId("back").addEventListener("click", () => advance("back", ""));
byId("unskip").addEventListener("click", () => advance("resume", "", { caption: skipped().at(-1) }));
byId("keep").addEventListener("click", () => advance("next", "Your saved answer stays."));
// The second click of a pair would act on the next caption. Only a mouse counts its clicks, so a tap goes by time.
document.addEventListener(
  "click",
  (event) => {
    if (!event.detail || !event.target.closest("button")) return;
    if (event.detail > 1 || event.timeStamp - clicked < DOUBLE_CLICK_MS) {
      event.preventDefault();
      event.stopPropagation();
    } else clicked = event.timeStamp;
  },
  { capture: true },
);
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--figure-height", `${byId("figure").offsetHeight + 4}px`);
}).observe(byId("figure"));
byId("picture").addEventListener("error", () => {
  if (byId("picture").hasAttribute("src")) say("The picture could not be loaded. Please skip this caption.", "reject");
});
advance("resume", "");
