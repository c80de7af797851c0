// One question of the conversation, with its answer as it is written or checked.

const MOST_TOKENS = 256;

class Turn {
  /** `earlier` are the messages before it. */
  constructor(question, earlier) {
    Object.assign(this, { question, earlier, given: [], answer: null });
    this.sofar = { text: "", tokens: [], sentences: [], actions: [] };
    this.view = new AnswerView((index) => this.level(index), (sentence) => this.tracer(sentence));
    this.status = Object.assign(make("p", "status quiet", "Waiting…"), { role: "status" });
    this.problem = Object.assign(make("p", "problem"), { role: "alert" });
    this.element = make("article", "card turn", make("h2", "question text", question), this.view.element, this.status, this.problem);
  }

  /** The given ones, those found in the messages, then those that a guard found, by their numbers. */
  get documents() {
    const quoted = (this.sofar.documents ?? []).filter(({ start }) => start !== null).map(({ message, start, end }) => {
      return { name: "a message", text: [...this.messages[message].content].slice(start, end).join("") };
    });
    const found = this.sofar.actions.flatMap((action) => action.documents);
    return new Map([...this.given, ...quoted, ...found.map((text) => ({ name: "a found passage", text }))].entries());
  }

  level(index) {
    const retrieved = this.sofar.actions.some((action) => action.documents.length && action.sentence <= index);
    return this.server.thresholds[this.given.length || retrieved ? "with_context" : "plain"];
  }

  tracer(sentence) {
    const texts = [...this.documents.values()].map((each) => each.text);
    return this.server.upstream ? null : tracer(sentence, this.question, texts, this.earlier.length);
  }

  /** With `pasted`, that is checked in place of asking. `guard` gives those that are chosen. */
  async run(signal, pasted, guard) {
    try {
      this.server = await connect(signal);
      this.given = await currentDocuments(signal);
      this.status.textContent = pasted ? "Checking…" : "Writing…";
      this.status.textContent = await (pasted ? this.check(pasted, signal) : this.ask(guard(), signal));
    } catch (error) {
      const incomplete = this.sofar.text ? "The answer is incomplete, and has no risk as a whole." : "";
      this.status.textContent = signal.aborted ? `Cancelled. ${incomplete}`.trim() : "";
      this.problem.textContent = signal.aborted ? "" : printable(`${error.message} ${incomplete}`.trim());
      this.view.enable(this.documents);
    }
  }

  get scoring() {
    return { context: this.given.map(({ name, text }) => ({ source: name, text })), evidence: this.server.evidence };
  }

  /** A gateway passes the messages on as they are, so there they must hold the documents. */
  get messages() {
    const texts = this.server.upstream ? this.given.map((each) => each.text.trim()) : [];
    const content = texts.length ? `Context:\n${texts.join("\n\n")}\n\nQuestion: ${this.question}` : this.question;
    return [...this.earlier, { role: "user", content }];
  }

  async check(answer, signal) {
    const reply = await call("v1/check", { prompt: this.messages, answer, ...this.scoring }, signal);
    this.finish(await reply.json());
    return "This answer was pasted.";
  }

  async ask(guard, signal) {
    const request = {
      model: this.server.id,
      messages: this.messages,
      stream: true,
      groundling: { ...this.scoring, guard },
      ...(!this.server.upstream && { max_tokens: Math.min(MOST_TOKENS, this.server.limits.new_tokens) }),
    };
    for await (const { delta, finish_reason, groundling } of choicesOf(await call("v1/chat/completions", request, signal))) {
      this.sofar.text += delta?.content ?? "";
      if (groundling && "risk" in groundling) {
        this.finish(groundling);
        const notes = [finish_reason === "length" && "The answer was cut off at its limit of tokens."];
        return [...notes, guard && !groundling.actions.length && "No guard acted."].filter(Boolean).join(" ");
      }
      for (const name of ["tokens", "sentences", "actions"]) this.sofar[name].push(...(groundling?.[name] ?? []));
      this.view.draw(this.sofar);
      this.follow();
      if (groundling?.error && finish_reason) return this.unscored(groundling.error);
    }
    throw new Error("The server gave no scores.");
  }

  finish(answer) {
    Object.assign(this.sofar, { actions: answer.actions, documents: answer.documents });
    this.view.finish(answer, this.documents);
    this.answer = answer.text;
  }

  unscored(reason) {
    this.answer = this.sofar.text;
    this.problem.textContent = printable(`This answer isn't scored. ${reason}`);
    this.view.enable(this.documents);
    return "";
  }

  /** Keep its end in view, unless the reader has scrolled far from there. */
  follow() {
    const below = this.element.getBoundingClientRect().bottom - innerHeight;
    if (below > 0 && below < innerHeight / 2) this.element.scrollIntoView({ block: "end" });
  }
}
