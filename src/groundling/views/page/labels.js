// A reviewer's labels, which the browser keeps by their rows' ids, and the sheet that holds them.

const LABELS = ["right", "wrong", "unverifiable"];

class Labels {
  /** `sample` has the rows to label, each with its `ticket`. */
  constructor(sample) {
    this.sample = sample;
    this.key = `groundling ${sample.length} ${sample.slice(0, 8).map((row) => row.ticket)}`;
    this.marks = this.stored(() => JSON.parse(localStorage.getItem(this.key))) ?? {};
    this.tell();
  }

  /** A browser may refuse to store anything for a file. */
  stored(use) {
    try {
      return use();
    } catch {
      onbeforeunload = (event) => Object.keys(this.marks).length && event.preventDefault();
    }
  }

  tell() {
    const done = this.sample.filter((row) => this.marks[row.ticket]).length;
    byId("progress").textContent = `${done} of ${this.sample.length} labelled`;
  }

  buttons({ ticket }) {
    const show = () => all.forEach((each) => (each.ariaPressed = this.marks[ticket] === each.textContent));
    const mark = (label) => {
      this.marks[ticket] = this.marks[ticket] === label ? "" : label;
      this.stored(() => localStorage.setItem(this.key, JSON.stringify(this.marks)));
      this.tell();
      show();
    };
    const all = LABELS.map((label) => button(label, () => mark(label)));
    show();
    return Object.assign(make("div", "row", ...all), { role: "group", ariaLabel: "Label" });
  }

  /** Text that opens like a formula gets a mark, as in every sheet of ours. */
  save() {
    const cell = (text) => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
    const lines = this.sample.map(({ ticket, messages, documents, result }) => {
      const isPlain = messages.length === 1 && messages[0].role === "user";
      const texts = [...documents.values()].map((each) => each.text);
      const context = texts.length > 1 ? JSON.stringify(texts) : texts.join();
      return [ticket, isPlain ? messages[0].content : JSON.stringify(messages), context, result.text, this.marks[ticket] ?? ""];
    });
    const text = [["id", "prompt", "context", "answer", "label"], ...lines].map((line) => `${line.map(cell)}\r\n`);
    const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
    Object.assign(make("a"), { href, download: "labels.csv" }).click();
  }
}
