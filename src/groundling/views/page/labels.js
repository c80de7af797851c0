// A reviewer's labels. The browser keeps each under its answer's own key, so tabs and rebuilt
// pages share them.

const LABELS = ["right", "wrong", "unverifiable"];
const FEWEST = 10; // of each class, for calibrate and for tune
const PREFIX = "groundling label ";
const WHOLE = "answer"; // a sentence goes by its start and end
const placeOf = (sentence) => (sentence ? `${sentence.start}-${sentence.end}` : WHOLE);

class Labels {
  /** `rows` are those that have a `key`. */
  constructor(rows) {
    Object.assign(this, { rows, marks: new Map(), views: [] });
    this.stored(() => {
      Object.keys(localStorage).forEach((name) => this.take(name));
      this.takeOlder();
    });
    addEventListener("storage", ({ key }) => {
      this.take(key ?? "");
      this.show();
    });
    this.show();
  }

  /** A browser may refuse to store anything for a file. */
  stored(use) {
    try {
      use();
    } catch {
      addEventListener("beforeunload", (event) => this.marks.size && event.preventDefault());
    }
  }

  take(name) {
    if (name.startsWith(PREFIX)) this.marks.set(name.slice(PREFIX.length), localStorage.getItem(name));
  }

  /** Earlier pages kept all of a sample's labels in one item, by their tickets. */
  takeOlder() {
    for (const name of Object.keys(localStorage).filter((each) => /^groundling \d/.test(each))) {
      const marks = JSON.parse(localStorage.getItem(name));
      for (const row of this.rows.filter((each) => marks[each.ticket])) {
        if (!this.of(row)) this.set(row, null, marks[row.ticket]);
        delete marks[row.ticket];
      }
      localStorage.setItem(name, JSON.stringify(marks));
    }
  }

  of(row, sentence) {
    return this.marks.get(`${row.key} ${placeOf(sentence)}`) ?? "";
  }

  set(row, sentence, label) {
    const name = `${row.key} ${placeOf(sentence)}`;
    this.marks.set(name, label);
    this.stored(() => (label ? localStorage.setItem(PREFIX + name, label) : localStorage.removeItem(PREFIX + name)));
  }

  /** The newest word holds, where a right answer would have a wrong sentence. */
  toggle(row, sentence, label) {
    this.set(row, sentence, this.of(row, sentence) === label ? "" : label);
    if (sentence && label !== "right" && this.of(row) === "right") this.set(row, null, "");
    for (const each of !sentence && this.of(row) === "right" ? row.result.sentences : []) {
      if (this.of(row, each) !== "right") this.set(row, each, "");
    }
    this.show();
  }

  /** An answer's label and spans, as a sheet has them. Sentences without a label stay unknown. */
  verdict(row) {
    const [own, sentences] = [this.of(row), row.result.sentences.map((each) => ({ ...each, label: this.of(row, each) }))];
    const having = (label) => sentences.filter((each) => each.label === label);
    if (own === "right" || having("").length === sentences.length) return { label: own, spans: [] };
    const isRight = sentences.every((each) => each.label === "right" || (!each.label && each.support?.verdict === "no_claim"));
    const label = having("wrong").length ? "wrong" : own || (isRight ? "right" : "unverifiable");
    const others = label === "right" ? [] : sentences.filter((each) => each.label !== "right");
    return { label, spans: others.map(({ start, end, label }) => ({ start, end, ...(label !== "wrong" && { label: "unverifiable" }) })) };
  }

  /** The rows that have any label, each with its verdict. */
  get labelled() {
    const keys = new Set([...this.marks].filter(([, label]) => label).map(([name]) => name.split(" ")[0]));
    return this.rows.filter((row) => keys.has(row.key)).map((row) => ({ row, ...this.verdict(row) })).filter((each) => each.label);
  }

  show() {
    this.views = this.views.filter(({ element }) => element.isConnected);
    for (const { update } of this.views) update();
    const all = this.labelled;
    const checked = all.filter(({ row }) => !row.kinds.has("unchecked"));
    const byAnswer = (among) => ["right", "wrong"].map((label) => among.filter((each) => each.label === label).length);
    const judged = checked.filter(({ row }) => row.result.sentences.some((each) => each.support));
    const errors = ({ spans }) => spans.filter((span) => !span.label).length;
    const sum = (count) => judged.reduce((total, each) => total + count(each), 0);
    const isMarked = judged.every((each) => each.label !== "wrong" || errors(each));
    const right = ({ row, label, spans }) => (label === "right" || spans.length ? row.result.sentences.length - spans.length : 0);
    const needs = (command, counts, noun) => {
      const more = counts.map((count, at) => count < FEWEST && `${FEWEST - count} more ${LABELS[at]}`).filter(Boolean);
      return more.length ? `${command} needs ${more.join(" and ")} ${noun}.` : `${command} has enough.`;
    };
    const forTune = isMarked ? needs("tune", [sum(right), sum(errors)], "sentences") : needs("tune", byAnswer(judged), "answers with evidence");
    byId("progress").textContent = `${counted(all.length, "answer")} labelled. ${needs("calibrate", byAnswer(checked), "answers")} ${forTune}`;
  }

  /** `update` is called now, and after each change while the element is in the page. */
  follow(element, update) {
    this.views.push({ element, update });
    update();
    return element;
  }

  buttons(row, sentence) {
    const all = LABELS.map((label) => button(label, () => this.toggle(row, sentence, label)));
    const name = sentence ? `Sentence ${sentence.number} is` : "The answer is";
    const group = Object.assign(make("div", "labels", make("span", "quiet", name), ...all), { role: "group", ariaLabel: name });
    return this.follow(group, () => all.forEach((each) => (each.ariaPressed = this.of(row, sentence) === each.textContent)));
  }
}
