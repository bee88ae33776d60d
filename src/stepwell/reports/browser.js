// Searches the replies. Their text only ever goes into text nodes.
const PAGE = 20;
const [search, outcome, step, found, list, more] =
  ["search", "outcome", "step", "found", "entries", "more"].map((id) => document.getElementById(id));

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

const note = (...parts) => element("p", "quiet", parts.filter(Boolean).join(" · "));
const block = (title, text) => text && element("div", "", note(title), element("pre", "", text));
const kind = (entry) => `${entry.part}: ${entry.outcome}`;
const texts = (value) => (typeof value === "object" ? Object.values(value).flatMap(texts) : [value]);

function replyView(reply) {
  const body = reply.turns.length
    ? reply.turns.map((turn) => element("pre", "", element("span", "role", `${turn.role}: `), turn.text))
    : [element("pre", "", reply.text)];
  return element("div", "reply", note(reply.title, reply.reward, reply.cut_off && "cut off", reply.reason), ...body);
}

function entryView(entry) {
  const level = "level" in entry && `level ${entry.level}`;
  const head = note(kind(entry), entry.step && `step ${entry.step}`, level, entry.id && `id ${entry.id}`);
  const replies = element("div", "replies", ...entry.replies.map(replyView));
  return element(
    "details", "entry",
    element("summary", "", element("span", "question", entry.question), head),
    block("Prompt before training", entry.earlier_prompt),
    entry.prompt ? block("Prompt", entry.prompt) : block("Question", entry.question),
    block("Reference answer", entry.answer),
    replies,
  );
}

async function unpacked() {
  const bytes = Uint8Array.from(atob(list.dataset.packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

unpacked().then((entries) => {
  // Prompts are not searched, since one that lists the labels would match every label.
  const searched = entries.map((entry) =>
    texts([entry.id, entry.question, entry.answer ?? "", entry.replies]).join("\n").toLowerCase());
  let matches = [];

  function showMore() {
    list.append(...matches.slice(list.childElementCount, list.childElementCount + PAGE).map(entryView));
    more.hidden = list.childElementCount === matches.length;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    matches = entries.filter((entry, place) =>
      (!outcome.value || kind(entry) === outcome.value) &&
      (!step.value || entry.step === Number(step.value)) &&
      words.every((word) => searched[place].includes(word)));
    found.textContent = `${matches.length} of ${entries.length} match.`;
    list.replaceChildren();
    showMore();
    if (matches.length) list.firstChild.open = true;
  }

  for (const name of new Set(entries.map(kind))) {
    outcome.append(new Option(`${name} (${entries.filter((entry) => kind(entry) === name).length})`, name));
  }
  for (const control of [search, outcome, step]) control.addEventListener("input", filter);
  more.addEventListener("click", showMore);
  filter();
});
