// Trace one word of a sentence, and show the heat map.

const KINDS = { hidden: "hidden state", attn: "attention", mlp: "MLP" };
const WORD = /[\p{L}\p{N}]+/gu;
const isDetail = (word) => /^[\p{Lu}\p{N}]/u.test(word);

/** The question's first name, or else its longest word. */
function guessSubject(question) {
  const name = question.match(/(?<=\s)\p{Lu}[\p{L}\p{N}-]*(?: \p{Lu}[\p{L}\p{N}-]*)*/u);
  return name?.[0] ?? (question.match(WORD) ?? [""]).toSorted((a, b) => b.length - a.length)[0];
}

/** The sentence's words, with its first new name or number chosen. */
function targetsOf(sentence, question) {
  const words = [...sentence.text.matchAll(WORD)];
  const fresh = words.filter(([word]) => !question.toLowerCase().includes(word.toLowerCase()));
  const chosen = fresh.find((word) => word.index && isDetail(word[0])) ?? fresh.at(-1);
  return words.map((word) => new Option(word[0], word.index, false, word === chosen));
}

/** Where corruption changes next to nothing, so would the effects. `elsewhere` names other copies of the subject. */
function heatMap(trace, elsewhere) {
  const digits = trace.depends_on_subject ? 2 : 4;
  const part = trace.unmeasured ? `, and not the rest of “${(trace.target + trace.unmeasured).trim()}”` : "";
  const intact = elsewhere && ` The subject also stands in ${elsewhere}, where it was left intact.`;
  const measured =
    `The token “${trace.target.trim()}” was measured${part}. It has a probability of ${trace.clean.toFixed(digits)}, ` +
    `and of ${trace.corrupted.toFixed(digits)} with the question's subject corrupted.${intact}`;
  const finding = intact ? "So this doesn't tell whether the token depends on the subject." : "So the token doesn't depend on the subject.";
  if (!trace.depends_on_subject) return make("p", "", `${measured} ${finding}`);
  const cell = (value) => {
    if (value === null) return make("th", "", "");
    const element = make("td", value > 0.715 ? "deep" : "", value.toFixed(2));
    element.style.setProperty("--effect", value);
    return element;
  };
  const rows = trace.tokens.map(({ text, subject, effect }) => {
    const name = make("th", "", text.replaceAll("\n", "↵") + (subject ? "*" : ""));
    name.scope = "row";
    return make("tr", "", name, ...Object.keys(KINDS).map((kind) => cell(effect[kind])));
  });
  const caption = `${measured} A cell is the share of that loss undone by restoring a token's states; * marks the subject.`;
  const head = make("tr", "", ...["token", ...Object.values(KINDS)].map((name) => make("th", "", name)));
  return make("table", "heat", make("caption", "", caption), make("thead", "", head), make("tbody", "", ...rows));
}

function tracer(sentence, question, context, isFollowUp) {
  const subject = Object.assign(make("input"), { value: guessSubject(question), required: true });
  const target = make("select", "", ...targetsOf(sentence, question));
  if (!target.length) return null;
  const [start, result] = [make("button", "", "Trace"), make("div", "wide")];
  const fields = [make("label", "", "Subject in the question", subject), make("label", "", "Word to trace", target)];
  const form = make("form", "row", ...fields, start);
  result.role = "status";
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (result.ariaBusy) return;
    const before = sentence.text.slice(0, +target.value);
    const lead = before.trimEnd();
    const word = before.slice(lead.length) + target.selectedOptions[0].text;
    const body = { query: question, subject: subject.value, context, lead, target: word, as_prompt: true };
    result.ariaBusy = true;
    result.replaceChildren(make("p", "quiet", "Tracing…"));
    try {
      const names = (text) => text.toLowerCase().includes(body.subject.trim().toLowerCase());
      const elsewhere = [names(lead) && "this sentence", context.some(names) && "the documents"].filter(Boolean).join(" and ");
      const map = heatMap(await (await call("v1/trace", body)).json(), elsewhere);
      const late = (sentence.start > 1 || isFollowUp) && make("p", "quiet", "Traced as if only the question came before this sentence.");
      result.replaceChildren(map, late || "");
    } catch (error) {
      result.replaceChildren(make("p", "problem", error.message));
    }
    result.ariaBusy = null;
  };
  return make("div", "stack", form, result);
}
