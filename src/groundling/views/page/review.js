// The page of `check --html`: the rows that it holds as JSON, a screenful at a time.
// The filters are in the address, so Back and a reload keep them.

const AT_A_TIME = 50;
const held = (kind) => [...document.querySelectorAll(`script[data-${kind}]`)].map((each) => JSON.parse(each.textContent));
const texts = held("text");
const verdictOf = (sentence) => (sentence.unchecked ? "unchecked" : (sentence.support?.verdict ?? "unjudged"));
const rows = held("row").map(({ messages, documents, answer, ...row }, index) => ({
  ...row,
  number: index + 1,
  own: [answer, ...[...messages, ...documents].map((each) => each.at(-1))], // the numbers of its texts
  answer: texts[answer],
  messages: messages.map(([role, text]) => ({ role, content: texts[text] })),
  documents: new Map(documents.map(([number, name, text]) => [number, { name, text: texts[text] }])),
  kinds: new Set([...(row.result.sentences ?? []).map(verdictOf), row.result.flagged && "flagged", row.result.error && "error"]),
}));
const labels = new Labels(held("sample")[0].map(([number, ticket]) => Object.assign(rows[number - 1], { ticket })));
const filters = byId("filters");
let unshown = [];
let searchable = null;

function message(role, content) {
  return make("div", "message", make("span", "quiet", role), make("div", "text", content));
}

function scored({ result, documents, level }) {
  const [view, letters] = [new AnswerView(() => level), [...result.text]];
  const tokens = result.tokens.map(([end, risk, grounding], at, all) => {
    const start = all[at - 1]?.[0] ?? 0;
    return { text: letters.slice(start, end).join(""), start, end, risk, grounding };
  });
  view.finish({ ...result, tokens }, documents);
  return view.element;
}

function card(row) {
  const { number, result, messages, documents, answer } = row;
  const isBlind = filters.show.value === "sample";
  const given = [...documents].map(([at, { text }]) => {
    const part = folded(`${nameOf(documents, at)}: ${counted(text.length, "character")}`, () => highlighted(text, []));
    return Object.assign(part, { open: isBlind });
  });
  let outcome = [answer && message("answer", answer), make("p", "problem", `Not scored. Line ${result.line}: ${result.error}`)];
  if (!result.error) outcome = isBlind ? [message("answer", result.text), labels.buttons(row)] : [scored(row)];
  const title = make("h2", "quiet", `Row ${result.id ?? number}`);
  return make("article", "card", title, ...messages.map((each) => message(each.role, each.content)), ...given, ...outcome);
}

/** A document that many rows share is searched once. */
function matching(search) {
  const plain = (text) => text.normalize("NFKC").toLowerCase();
  if (!(search = plain(search.trim()))) return () => true;
  const found = (searchable ??= texts.map(plain)).map((text) => text.includes(search));
  return ({ own, result }) => own.some((at) => found[at]) || plain(`${result.id ?? ""} ${result.error ?? ""}`).includes(search);
}

function showMore(count = AT_A_TIME) {
  byId("rows").append(...unshown.splice(0, count).map(card));
  byId("more").hidden = !unshown.length;
}

function showRows() {
  const [show, isSample] = [filters.show.value, filters.show.value === "sample"];
  unshown = (isSample ? labels.sample : rows.filter((row) => !show || row.kinds.has(show))).filter(matching(filters.search.value));
  if (filters.order.value && !isSample) unshown.sort((a, b) => (b.result.risk ?? 2) - (a.result.risk ?? 2));
  byId("summary").hidden = filters.order.disabled = isSample;
  byId("labelling").hidden = !isSample;
  byId("count").textContent = `${counted(unshown.length, "row")} of ${rows.length.toLocaleString("en")}`;
  byId("rows").replaceChildren();
  showMore(history.state?.shown);
}

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of filters.elements) field.value = given.get(field.name) ?? "";
  showRows();
}

function summarise() {
  const results = rows.map((row) => row.result).filter((result) => !result.error);
  byId("tally").append(
    `${results.length} scored, ${results.filter((result) => result.flagged).length} flagged, `,
    `${rows.length - results.length} not scored. `,
    results.length ? `Scores from ${results[0].model}` : "",
    results.some((result) => result.observer) ? ", which isn't known to be the writer." : "",
  );
  const all = results.flatMap((result) => result.sentences.map(verdictOf));
  for (const verdict of [...Object.keys(VERDICTS), "unjudged"].filter((each) => all.includes(each))) {
    const name = verdict === "unjudged" ? "no verdict" : verdict.replace("_", " ");
    const link = Object.assign(make("a", "", name), { href: `#show=${verdict}` });
    const counts = [all.filter((each) => each === verdict), rows.filter((row) => row.kinds.has(verdict))];
    byId("verdicts").append(make("tr", "", make("th", "", link), ...counts.map((each) => make("td", "", `${each.length}`))));
  }
  const level = (has) => rows.find((row) => row.level !== null && !!row.documents.size === has)?.level;
  explainLevels(level(false), level(true));
}

filters.onsubmit = (event) => event.preventDefault();
filters.oninput = ({ target }) => {
  const address = `#${new URLSearchParams([...new FormData(filters)].filter(([, value]) => value))}`;
  const isTyping = target === filters.search; // one step of the history for all its letters
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", address);
  showRows();
};
byId("more").onclick = () => {
  showMore();
  history.replaceState({ ...history.state, shown: byId("rows").children.length }, "");
};
byId("save").onclick = () => labels.save();
onpopstate = fromAddress;
summarise();
fromAddress();
