// One scored answer: its words shaded by risk and marked by source, and a sentence's evidence.
// Text only ever enters the page as text nodes. Offsets count code points, as Python's do.

const CLEARLY = 0.65; // a grounding between this and its complement has no one source
const UNSAFE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const LETTER = /[\p{L}\p{N}]/u;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;

const VERDICTS = {
  supported: "The documents support it.",
  contradicted: "The documents contradict it.",
  not_stated: "The documents don't state it.",
  no_claim: "It claims nothing.",
};

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function printable(text) {
  return text.replace(UNSAFE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...children.filter(Boolean).map((c) => (c instanceof Node ? c : printable(c))));
  return element;
}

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
function byBlame(words, { support, risk }) {
  const isBlamed = (word) => support.blamed.some(([start, end]) => word.start < end && word.end > start);
  return support ? words.map((word) => ({ ...word, risk: isBlamed(word) ? risk : 0 })) : words;
}

/** For an answer that no model read. */
function lettersOf(text) {
  return [...text].map((letter, start) => ({ text: letter, start, end: start + 1, risk: 0 }));
}

function shaded(words, start, end, level) {
  return words.flatMap((word) => {
    if (word.end <= start || word.start >= end) return [];
    const text = [...word.text].slice(Math.max(start - word.start, 0), end - word.start).join("");
    // A full stop's risk is about its whole sentence, whose score follows it anyway.
    if (!LETTER.test(text)) return [text];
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

function badge({ risk, flagged, grounding, support }) {
  const parts = [support?.verdict.replace("_", " "), grounding !== null && sourceOf(grounding)];
  const source = parts.map((part) => (part ? ` · ${part}` : "")).join("");
  return make("span", flagged ? "score alarm" : "score", `${flagged ? "! " : ""}${risk.toFixed(2)}${source}`);
}

function describe({ guard, outcome, sentence, text, risk, tries, documents }) {
  const how = documents.length ? `from ${counted(documents.length, "found passage")}` : `in ${tries} tries`;
  const what = {
    withheld: `withheld, at a risk of ${risk.toFixed(2)}.`,
    steered: "steered toward the context.",
    kept: "kept, as nothing better was found.",
    rewritten: `rewritten ${how}. At a risk of ${risk.toFixed(2)}, it was: ${text}`,
  };
  return make("li", "", `Sentence ${sentence + 1}, ${guard}: ${what[outcome]}`);
}

function highlighted(text, spans) {
  const characters = [...text];
  const element = make("div", "document text");
  let at = 0;
  for (const { start, end } of spans.toSorted((a, b) => a.start - b.start)) {
    const quote = make("mark", "", characters.slice(Math.max(start, at), end).join(""));
    element.append(printable(characters.slice(at, start).join("")), quote);
    at = Math.max(at, end);
  }
  element.append(printable(characters.slice(at).join("")));
  element.tabIndex = 0;
  return element;
}

class AnswerView {
  /** `level(i)` is the threshold of sentence i, and `extra(sentence)` adds to its details. */
  constructor(level, extra = () => null) {
    Object.assign(this, { level, extra });
    this.text = make("div", "answer text");
    this.verdict = make("p", "verdict");
    this.actions = make("ul", "actions quiet");
    this.details = make("div", "details stack");
    this.verdict.hidden = this.actions.hidden = this.details.hidden = true;
    this.element = make("div", "stack", this.text, this.verdict, this.actions, this.details);
  }

  /** An answer, or as much as there is of it. */
  draw({ text = "", tokens, sentences, actions }) {
    const words = wordsOf(tokens.length ? tokens : lettersOf(text));
    const withheld = actions.filter((action) => action.outcome === "withheld");
    this.notices = new Set(withheld.map((action) => action.sentence));
    this.sentences = new Map();
    const parts = [];
    let at = 0;
    sentences.forEach((sentence, index) => {
      parts.push(...shaded(words, at, sentence.start, 1));
      const inside = shaded(byBlame(words, sentence), sentence.start, (at = sentence.end), this.level(index));
      if (this.notices.has(index)) {
        parts.push(make("span", "withheld", ...inside));
      } else {
        parts.push(make("span", "sentence", ...inside, "\u00a0", badge(sentence)));
        this.sentences.set(parts.at(-1), sentence);
      }
    });
    parts.push(...shaded(words, at, Infinity, this.level(sentences.length)));
    this.text.replaceChildren(...make("span", "", ...parts).childNodes);
    this.actions.replaceChildren(...actions.map(describe));
    this.actions.hidden = !actions.length;
  }

  /** `documents` are by the numbers that the evidence gives them. */
  finish(answer, documents) {
    this.draw(answer);
    this.documents = documents;
    this.verdict.hidden = false;
    this.verdict.append(...this.summary(answer));
    for (const [element, sentence] of this.sentences) {
      Object.assign(element, { tabIndex: 0, role: "button", ariaPressed: "false" });
      element.onclick = () => this.select(element, sentence);
      element.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        element.click();
      };
    }
  }

  summary({ risk, flagged, sentences }) {
    if (!this.sentences.size) {
      return [sentences.length ? "The whole answer was withheld." : "There is no answer to score."];
    }
    const verdict = `Answer risk ${risk.toFixed(2)}, ${flagged ? "flagged" : "not flagged"}`;
    const share = `${sentences.filter((s) => s.flagged).length} of ${counted(this.sentences.size, "sentence")}`;
    return [make("strong", flagged ? "problem" : "", verdict), make("span", "quiet", ` ${share} flagged`)];
  }

  select(element, sentence) {
    this.details.hidden = element.ariaPressed === "true";
    for (const each of this.sentences.keys()) each.ariaPressed = each === element && !this.details.hidden;
    const source = sentence.grounding === null ? "" : ` It is ${percent(sentence.grounding)} from the context.`;
    const score = make("p", "", `This sentence has a risk of ${sentence.risk.toFixed(2)}.${source}`);
    this.details.replaceChildren(...[score, ...this.support(sentence), ...this.evidence(sentence), this.extra(sentence)].filter(Boolean));
    for (const box of this.details.querySelectorAll(".document")) {
      box.scrollTop = (box.querySelector("mark")?.offsetTop ?? 0) - 24;
    }
  }

  support({ support, citations, evidence, flagged }) {
    if (!support) return [];
    const faults = citations.filter((each) => !each.holds).map(({ text, document }) => {
      const why = document === null ? "names no document" : `cites document ${document + 1}, which doesn't support it`;
      return make("p", "problem", `${text} ${why}.`);
    });
    const spans = evidence?.length && !flagged ? [] : support.spans; // they would say the same twice
    return [make("p", "", VERDICTS[support.verdict]), ...faults, ...this.quotes("What it was judged by", spans)];
  }

  evidence({ evidence, support }) {
    const documents = Object.entries(this.documents);
    if (support?.spans.length && !evidence?.length) return [];
    if (!evidence?.length) {
      const note = evidence ? "No evidence was found in the context." : "Evidence wasn't asked for.";
      const all = documents.map(([, text]) => highlighted(text, []));
      return all.length ? [make("p", "quiet", note), ...all] : [];
    }
    return this.quotes("Evidence", evidence);
  }

  quotes(what, all) {
    const documents = Object.entries(this.documents);
    return documents.flatMap(([number, text]) => {
      const spans = all.filter((span) => span.document === +number);
      const title = documents.length > 1 ? `${what} in ${spans[0]?.name ?? `document ${+number + 1}`}` : what;
      return spans.length ? [make("h3", "", title), highlighted(text, spans)] : [];
    });
  }
}
