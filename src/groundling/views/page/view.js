// One scored answer: its words shaded by risk and marked by source, and a sentence's evidence.
// Offsets count code points, as Python's do.

const CLEARLY = 0.65; // a grounding between this and its complement has no one source
const LETTER = /[\p{L}\p{N}]/u;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;

const SOURCES = { context: "from the documents", memory: "from memory", both: "from both" };
const VERDICTS = {
  supported: "The documents support it.",
  contradicted: "The documents contradict it.",
  not_stated: "The documents don't state it.",
  no_claim: "It claims nothing.",
};

const UNCHECKED = {
  no_verifier: "the verifier didn't load",
  language: "the verifier doesn't know its language",
  overloaded: "scoring fell behind",
  unsupported_form: "some of its evidence was out of reach",
  broken: "a part of it was lost, or scoring failed",
};

/** The tokens of a word are joined, at the highest of their risks. */
function wordsOf(tokens) {
  const joins = (character = "") => LETTER.test(character) && !UNSPACED.test(character);
  const words = [];
  for (const token of tokens.filter((each) => each.text)) {
    const last = words.at(-1);
    if (last && joins([...last.text].at(-1)) && joins([...token.text][0])) {
      const risk = Math.max(last.risk, token.risk);
      Object.assign(last, token, { text: last.text + token.text, start: last.start, risk });
    } else {
      words.push({ ...token });
    }
  }
  return words;
}

/** In a sentence with a verdict, only the blamed words have a risk, which is the sentence's. */
function byBlame(words, { support, risk, unchecked, untested }) {
  if (unchecked || untested) return words.map((word) => ({ ...word, risk: null }));
  const isBlamed = (word) => support.blamed.some(([start, end]) => word.start < end && word.end > start);
  return support ? words.map((word) => ({ ...word, risk: isBlamed(word) ? risk : 0 })) : words;
}

/** For text from this place on, which has no tokens: no model read it, or none has yet. */
function unreadWords(text, start) {
  const words = [...text].slice(start).join("").match(/[\p{L}\p{N}\p{M}]+|[^]/gu) ?? [];
  return words.map((word) => ({ text: word, start, end: (start += [...word].length), risk: null }));
}

function shaded(words, start, end, level) {
  return words.flatMap((word) => {
    if (word.end <= start || word.start >= end) return [];
    const text = [...word.text].slice(Math.max(start - word.start, 0), end - word.start).join("");
    // A full stop's risk is about its whole sentence, whose score follows it anyway.
    if (word.isMiscited && text.trim()) return [Object.assign(make("span", "miscited", text), { title: "This citation doesn't hold." })];
    if (!LETTER.test(text) || word.risk === null) return [text];
    const shade = word.risk > level ? "flagged" : word.risk > level / 2 ? "doubtful" : "";
    const source = word.grounding > CLEARLY ? "copied" : "";
    const element = make("span", `${shade} ${source}`.trim(), text.trim());
    element.title = `risk ${word.risk.toFixed(2)}`;
    const [before, after] = text.split(text.trim());
    return [before, element, after];
  });
}

function sourceOf(grounding) {
  return grounding > CLEARLY ? "context" : grounding < 1 - CLEARLY ? "memory" : "both";
}

function badge({ risk, flagged, grounding, support, unchecked, untested, citations }) {
  if (unchecked) return Object.assign(make("span", "score alarm", `unchecked · ${unchecked.replace("_", " ")}`), { dir: "ltr" });
  const parts = [support?.verdict.replace("_", " "), grounding !== null && SOURCES[sourceOf(grounding)], citations.some((each) => !each.holds) && "citation doesn't hold"];
  const source = parts.map((part) => (part ? ` · ${part}` : "")).join("");
  const text = `${flagged ? "! " : ""}${untested ? `untested in ${untested.language}` : risk.toFixed(2)}${source}`;
  return Object.assign(make("span", flagged ? "score alarm" : "score", text), { dir: "ltr" });
}

/** A sentence is numbered as it is shown, where one notice stands for a run of withheld ones. */
function describe({ guard, outcome, sentence, text, risk, tries, documents, unchecked }, at, actions) {
  const withhold = (others) => others.some((each) => each.sentence === sentence && each.outcome === "withheld");
  const how = documents.length ? `from ${counted(documents.length, "found passage")}` : `in ${tries} tries`;
  const what = {
    withheld: `${withhold(actions.slice(0, at)) ? "the next one " : ""}withheld, ${unchecked ? "as it couldn't be checked" : `at a risk of ${risk.toFixed(2)}`}.`,
    failed: "the upstream failed when it was asked again.",
    steered: "steered toward the documents.",
    kept: "kept, as nothing better was found.",
    rewritten: `rewritten ${how}. At a risk of ${risk.toFixed(2)}, it was: ${text}`,
  };
  const failed = !["withheld", "failed"].includes(outcome) && withhold(actions.slice(at + 1));
  return make("li", "", `Sentence ${sentence + 1}, ${guard}: ${failed ? "found nothing good enough." : what[outcome]}`);
}

function highlighted(text, spans, deciding) {
  return Object.assign(formatted("document", text, spans, deciding), { tabIndex: 0 });
}

/** The words of the citations that don't hold are marked. */
function byCitations(words, { text, start, citations }) {
  const places = citations.filter((each) => !each.holds && text.includes(each.text)).map((each) => {
    const from = start + [...text.slice(0, text.indexOf(each.text))].length;
    return [from, from + [...each.text].length];
  });
  return words.map((word) => ({ ...word, isMiscited: places.some(([from, to]) => word.start < to && word.end > from) }));
}

const ORIGINS = { system: "the system message", user: "the user's message", call: "a tool call", tool: "a tool's result", retrieved: "a found passage" };
const nameOf = (documents, number) => documents.get(number)?.name ?? ORIGINS[documents.get(number)?.origin] ?? `document ${number + 1}`;

/** Tell the alarm levels, in the legend. */
function explainLevels(plain, withDocuments) {
  const parts = [plain != null && `${plain.toFixed(2)} without documents`, withDocuments != null && `${withDocuments.toFixed(2)} with documents`];
  const told = parts.filter(Boolean).join(", and ");
  byId("levels").textContent = told && `Here it is ${told}.`;
}

class AnswerView {
  /** `level(i)` is the alarm level of sentence i, and `extra(sentence)` adds to its details. */
  constructor(level, extra = () => null) {
    Object.assign(this, { level, extra, sentences: new Map() });
    this.text = make("div", "answer prose");
    this.verdict = make("p", "verdict");
    this.findings = make("ul", "findings");
    this.actions = make("ul", "actions quiet");
    this.details = make("div", "details stack");
    this.verdict.hidden = this.details.hidden = true;
    this.element = make("div", "stack", this.text, this.verdict, this.findings, this.actions, this.details);
  }

  /** An answer, or as much as there is of it. */
  draw({ text = "", tokens, sentences, actions }) {
    const words = [...wordsOf(tokens), ...unreadWords(text, tokens.at(-1)?.end ?? 0)];
    const withheld = actions.filter((action) => action.outcome === "withheld");
    const notices = new Set(withheld.map((action) => action.sentence));
    const inSentences = sentences.map((sentence) => {
      const own = words.filter((word) => word.end > sentence.start && word.start < sentence.end);
      return byCitations(byBlame(own, sentence), sentence);
    });
    const pieces = sentences.map(() => []); // a row of a table has one in each cell
    const fill = (runs) => {
      const between = (start, end, level) => drawRuns(runs, start, end, (from, to) => shaded(words, from, to, level));
      const parts = [];
      let at = 0;
      sentences.forEach((sentence, index) => {
        const inside = drawRuns(runs, sentence.start, sentence.end, (from, to) => shaded(inSentences[index], from, to, this.level(index)));
        if (!inside.length) return;
        pieces[index].push(directed(make("span", notices.has(index) ? "withheld" : "piece", ...inside), sentence.text));
        parts.push(...between(at, sentence.start, 1), pieces[index].at(-1));
        at = sentence.end;
      });
      return [...parts, ...between(at, Infinity, this.level(sentences.length))];
    };
    const source = words.map((word) => word.text).join("");
    directed(this.text, source).replaceChildren(...markdown(source, fill, sentences.some((each) => each.path) || undefined));
    this.sentences = new Map();
    sentences.forEach((sentence, index) => {
      if (notices.has(index) || !(pieces[index].length || sentence.flagged)) return;
      const last = pieces[index].pop() ?? this.text.appendChild(make("span", "", sentence.text)); // it is all markup
      last.className = "sentence";
      last.append(" ", badge(sentence));
      for (const piece of pieces[index]) piece.onclick = () => last.click();
      this.sentences.set(last, { ...sentence, number: index + 1 });
    });
    this.actions.replaceChildren(...actions.map(describe));
  }

  /** `documents` maps the numbers in the spans to each one's `text`, and `name` if it has one. */
  finish(answer, documents) {
    this.draw(answer);
    this.verdict.hidden = false;
    this.verdict.append(...this.summary(answer));
    this.enable(documents);
  }

  /** Let the finished sentences be selected. */
  enable(documents) {
    this.documents = documents;
    for (const [element, sentence] of this.sentences) {
      Object.assign(element, { tabIndex: 0, role: "button", ariaPressed: "false" });
      element.onclick = () => this.select(element, sentence);
      element.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        element.click();
      };
      if (sentence.flagged && sentence.support?.spans.length) this.findings.append(this.finding(sentence));
    }
  }

  finding({ number, support }) {
    const [{ document, start, end }] = support.spans;
    const quote = [...(this.documents.get(document)?.text ?? "")].slice(start, end).join("");
    const how = support.verdict === "contradicted" ? "is contradicted by" : "comes nearest to";
    return make("li", "", `Sentence ${number} ${how} `, make("bdi", "", nameOf(this.documents, document)), ": ", directed(make("q", "", quote), quote));
  }

  summary({ risk, flagged, sentences }) {
    if (!this.sentences.size) {
      return [sentences.length ? "The whole answer was withheld." : "There is no answer to score."];
    }
    const unchecked = sentences.filter((s) => s.unchecked).length;
    if (unchecked) {
      const share = ` ${unchecked} of ${counted(this.sentences.size, "sentence")} unchecked`;
      return [make("strong", "problem", "Answer flagged, as it isn't wholly checked"), make("span", "quiet", share)];
    }
    const verdict = `Answer risk ${risk.toFixed(2)}, ${flagged ? "flagged" : "not flagged"}`;
    const share = `${sentences.filter((s) => s.flagged).length} of ${counted(this.sentences.size, "sentence")}`;
    return [make("strong", flagged ? "problem" : "", verdict), make("span", "quiet", ` ${share} flagged`)];
  }

  select(element, sentence) {
    this.open(element, sentence);
    AnswerView.scrollToMarks(this.details);
    this.details.scrollIntoView({ block: "nearest" });
    this.onselect?.(this.details.hidden ? null : sentence);
  }

  static scrollToMarks(holder) {
    for (const box of holder.querySelectorAll(".document")) {
      const mark = box.querySelector(".deciding") ?? box.querySelector("mark");
      if (mark) box.scrollTop += mark.getBoundingClientRect().top - box.getBoundingClientRect().top - 24;
    }
  }

  /** Show a sentence's details, or hide them if they are shown. */
  open(element, sentence) {
    this.details.hidden = element.ariaPressed === "true";
    for (const each of this.sentences.keys()) each.ariaPressed = each === element && !this.details.hidden;
    const source = sentence.grounding === null ? "" : ` It is ${percent(sentence.grounding)} from the documents.`;
    const rated = sentence.untested ? `is in a language that the probe isn't tested in (${sentence.untested.language})` : `has a risk of ${sentence.risk.toFixed(2)}`;
    const told = sentence.unchecked ? `is unchecked: ${UNCHECKED[sentence.unchecked]}` : rated;
    const score = make("p", "", `Sentence ${sentence.number} ${told}.${source}`);
    this.details.replaceChildren(...[score, ...this.support(sentence), ...this.evidence(sentence), this.extra(sentence)].filter(Boolean));
  }

  support({ support, citations, evidence, flagged }) {
    if (!support) return [];
    const faults = citations.filter((each) => !each.holds).map(({ text, document }) => {
      const why = document === null ? "names no document" : `cites ${nameOf(this.documents, document)}, which doesn't support it`;
      return make("p", "problem", `${text} ${why}.`);
    });
    const repeats = ({ document, start }) => evidence?.some((each) => each.document === document && each.start === start);
    const spans = support.spans.slice(0, 1).some(repeats) && !flagged ? [] : support.spans;
    return [make("p", "", VERDICTS[support.verdict]), ...faults, ...this.quotes("What it was judged by", spans)];
  }

  evidence({ evidence, support }) {
    if (evidence?.length) return this.quotes("What the model relied on", evidence);
    const isMissing = evidence && this.documents.size && !support?.spans.length;
    return isMissing ? [make("p", "quiet", "The model relied on no part of the documents.")] : [];
  }

  quotes(what, all) {
    return [...new Set(all.map((span) => span.document))].flatMap((number) => {
      if (!this.documents.has(number)) return []; // the answer broke off before it named it
      const spans = all.filter((span) => span.document === number);
      const title = make("h3", "", `${what}, in `, make("bdi", "", nameOf(this.documents, number)));
      return [title, highlighted(this.documents.get(number).text, spans, all[0])];
    });
  }
}
