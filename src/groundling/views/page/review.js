// The page of `check --html`: the rows that it holds as JSON, a screenful at a time.
// The filters are in the address, and the place in the history, so Back and a reload keep both.

const AT_A_TIME = 50;
const held = (kind) => [...document.querySelectorAll(`script[data-${kind}]`)].map((each) => JSON.parse(each.textContent));
const texts = held("text");
const verdictOf = (sentence) => (sentence.unchecked ? "unchecked" : (sentence.support?.verdict ?? "unjudged"));

function kindsOf({ sentences = [], flagged, error }) {
  const kinds = new Set(sentences.map(verdictOf));
  if (sentences.some((each) => each.citations.some((citation) => !citation.holds))) kinds.add("miscited");
  if (error) kinds.add("error");
  return kinds.add(error || kinds.has("unchecked") ? "unscored" : flagged ? "flagged" : "passed");
}

const rows = held("row").map(({ messages, documents, answer, columns, ...row }, index) => ({
  ...row,
  number: index + 1,
  own: [answer, ...documents.map((each) => each.text), ...messages.flatMap((each) => [each.content, each.tool_calls])], // the numbers of its texts
  answer: texts[answer],
  messages: messages.map((each) => ({ ...each, content: texts[each.content], ...("tool_calls" in each && { tool_calls: JSON.parse(texts[each.tool_calls]) }) })),
  documents: new Map(documents.map(({ number, name, text, origin }) => [number, { name, origin, text: texts[text], isNamed: ["context", "retrieved"].includes(origin) }])),
  columns: new Map(columns),
  kinds: kindsOf(row.result),
}));
for (const [number, ticket] of held("tickets")[0]) rows[number - 1].ticket = ticket;
const sample = held("sample")[0].map(([number]) => rows[number - 1]);
const labels = new Labels(rows.filter((row) => row.ticket));
const filters = byId("filters");
const drawColumn = drawOverview(rows);
const targets = new WeakMap(); // the row of a card, and the row and sentence of a sentence
let [chosen, opened, searchable] = [[], new Set(), null];

function scored(row) {
  const { result, documents, level } = row;
  const [view, letters] = [new AnswerView(() => level, (sentence) => labels.buttons(row, sentence)), [...result.text]];
  const tokens = result.tokens.map(([end, risk, grounding], at, all) => {
    const start = all[at - 1]?.[0] ?? 0;
    return { text: letters.slice(start, end).join(""), start, end, risk, grounding };
  });
  view.finish({ ...result, tokens }, documents);
  view.onselect = (sentence) => {
    for (const each of view.sentences.values()) opened.delete(`${row.number} sentence ${each.number}`);
    if (sentence) opened.add(`${row.number} sentence ${sentence.number}`);
    remember();
  };
  for (const [element, sentence] of view.sentences) {
    const mark = make("span", "score label");
    targets.set(element, { row, sentence });
    element.append(labels.follow(mark, () => (mark.textContent = labels.of(row, sentence) && `labelled ${labels.of(row, sentence)}`)));
    if (opened.has(`${row.number} sentence ${sentence.number}`)) view.open(element, sentence);
  }
  return view.element;
}

function card(row) {
  const { number, result, messages, documents, answer, columns } = row;
  const isBlind = filters.show.value === "sample";
  const given = [...documents].filter(([, each]) => each.isNamed).map(([at, { text }]) => {
    const name = `${number} document ${at}`;
    const part = folded(`${nameOf(documents, at)}: ${counted(text.length, "character")}`, () => highlighted(text, []), isBlind !== opened.has(name));
    part.addEventListener("toggle", () => {
      opened[part.open !== isBlind ? "add" : "delete"](name);
      remember();
    });
    return part;
  });
  let outcome = [answer && message("answer", answer), make("p", "problem", `Not scored. Line ${result.line}: ${result.error}`)];
  if (!result.error) outcome = [isBlind ? message("answer", result.text) : scored(row), row.ticket && labels.buttons(row)];
  const title = make("h2", "quiet", [`Row ${result.id ?? number}`, columns.get("model"), columns.get(PERIOD)].filter(Boolean).join(" · "));
  const element = Object.assign(make("article", "card", title, ...conversation(messages), ...given, ...outcome), { tabIndex: -1 });
  targets.set(element, { row });
  return element;
}

/** A document that many rows share is searched once. */
function matching(search) {
  const plain = (text) => text.normalize("NFKC").toLowerCase();
  if (!(search = plain(search.trim()))) return () => true;
  const found = (searchable ??= texts.map(plain)).map((text) => text.includes(search));
  const names = ({ result, columns, documents }) => [result.id, result.error, ...columns.values(), ...[...documents.values()].map((each) => each.name)];
  return (row) => row.own.some((at) => found[at]) || plain(names(row).join("\n")).includes(search);
}

const isApart = (row) => !filters.order.value && filters.show.value !== "sample" && row?.kinds.has("unscored");

function showUpTo(count) {
  for (let at = byId("rows").querySelectorAll("article").length; at < Math.min(count, chosen.length); at++) {
    if (isApart(chosen[at]) && !isApart(chosen[at - 1])) byId("rows").append(make("h2", "problem", "Unchecked or not scored"));
    byId("rows").append(card(chosen[at]));
  }
  byId("more").hidden = count >= chosen.length;
}

function showRows({ shown = AT_A_TIME, open = [], column } = {}) {
  const { show, by, value, search, order } = Object.fromEntries([...filters.elements].map((field) => [field.name, field.value]));
  const among = { sample: () => sample, labelled: () => labels.labelled.map(({ row }) => row) }[show]?.() ?? rows.filter((row) => !show || row.kinds.has(show));
  chosen = among.filter(matching(search)).filter((row) => !by || valuesOf(row, by).includes(value));
  if (!order && show !== "sample") chosen.sort((a, b) => isApart(a) - isApart(b) || (b.result.risk ?? 0) - (a.result.risk ?? 0));
  opened = new Set(open);
  byId("column").value = column ?? byId("column").value;
  drawColumn();
  byId("summary").hidden = filters.order.disabled = show === "sample";
  byId("count").textContent = `${counted(chosen.length, "row")} of ${rows.length.toLocaleString("en")}`;
  const apart = chosen.filter(isApart).length;
  byId("narrowed").replaceChildren(...[
    by && make("span", "", `with ${by.replace("@", "the ")} `, make("q", "", shortened(value)), ". ", link("Show all", {}), " "),
    apart && apart < chosen.length && link(`Last come the unchecked or not scored: ${apart.toLocaleString("en")}`, { by, value, search, show: "unscored" }),
  ].filter(Boolean));
  byId("rows").replaceChildren();
  showUpTo(shown);
}

function remember() {
  const place = { shown: Math.max(byId("rows").querySelectorAll("article").length, AT_A_TIME), open: [...opened], top: scrollY, column: byId("column").value };
  history.replaceState({ ...history.state, ...place }, "");
}

/** A link's rows come into view. A step back goes to where the reader was. */
function fromAddress(event) {
  const [given, place] = [new URLSearchParams(location.hash.slice(1)), history.state];
  for (const field of filters.elements) field.value = given.get(field.name) ?? "";
  filters.order.value ||= "";
  showRows(place ?? {});
  if (place) scrollTo(0, place.top ?? scrollY);
  else if (event) filters.scrollIntoView();
  AnswerView.scrollToMarks(byId("rows"));
}

function summarise() {
  const results = rows.map((row) => row.result).filter((result) => !result.error);
  const count = (kind) => rows.filter((row) => row.kinds.has(kind)).length;
  byId("tally").append(
    `${results.length.toLocaleString("en")} scored, ${count("flagged").toLocaleString("en")} flagged, `,
    `${count("unchecked")} unchecked, ${count("error")} not scored. `,
    results.some((result) => result.observer) ? printable(`Scores from ${results.find((result) => result.observer).model}, which isn't known to be the writer.`) : "",
  );
  const all = results.flatMap((result) => result.sentences.flatMap((each) => [verdictOf(each), each.citations.some((citation) => !citation.holds) && "miscited"]));
  for (const verdict of [...Object.keys(VERDICTS), "miscited", "unchecked", "unjudged"].filter((each) => all.includes(each))) {
    const name = { unjudged: "no verdict", miscited: "citation doesn't hold" }[verdict] ?? verdict.replace("_", " ");
    const counts = [all.filter((each) => each === verdict).length, count(verdict)];
    byId("verdicts").append(make("tr", "", make("th", "", link(name, { show: verdict })), ...counts.map((each) => make("td", "", each.toLocaleString("en")))));
  }
  const level = (has) => rows.find((row) => row.level !== null && !!row.documents.size === has)?.level;
  explainLevels(level(false), level(true));
}

function moveBy(step) {
  const cards = () => [...byId("rows").querySelectorAll("article")];
  const at = cards().indexOf(document.activeElement.closest("article"));
  const wanted = at < 0 ? Math.max(cards().findIndex((each) => each.getBoundingClientRect().bottom > 0), 0) : at + step;
  if (wanted >= cards().length) showUpTo(wanted + AT_A_TIME);
  cards()[wanted]?.focus({ preventScroll: true });
  cards()[wanted]?.scrollIntoView();
}

addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  if (ctrlKey || metaKey || altKey || target.matches("input, select, textarea")) return;
  if (key === "j" || key === "k") moveBy(key === "j" ? 1 : -1);
  const [label, { row, sentence } = {}] = [LABELS.find((each) => each[0] === key), targets.get(target) ?? targets.get(target.closest("article"))];
  if (label && row?.ticket) labels.toggle(row, sentence, label);
});
filters.onsubmit = (event) => event.preventDefault();
filters.oninput = ({ target }) => {
  const address = `#${new URLSearchParams([...new FormData(filters)].filter(([, value]) => value))}`;
  const isTyping = target === filters.search; // one step of the history for all its letters
  remember();
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", address);
  showRows();
};
byId("more").onclick = () => {
  showUpTo(byId("rows").querySelectorAll("article").length + AT_A_TIME);
  remember();
};
byId("column").onchange = () => {
  drawColumn();
  remember();
};
byId("save").onclick = () => saveSheet(labels, sample);
byId("load").onchange = async ({ target }) => {
  const told = [];
  for (const file of target.files) told.push(`${file.name}: ${await file.text().then((text) => loadSheet(labels, text)).catch((error) => error.message)}`);
  byId("loaded").textContent = printable(told.join(" "));
  target.value = "";
};
addEventListener("click", ({ target }) => target.closest("a[href^='#']") && remember(), true);
for (const name of ["scrollend", "beforeunload"]) addEventListener(name, remember);
history.scrollRestoration = "manual";
onpopstate = fromAddress;
summarise();
fromAddress();
