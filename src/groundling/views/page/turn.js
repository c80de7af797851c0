// One question of the conversation, with its answer as it is written or checked.

const MOST_TOKENS = 256;

/** A question may be the JSON of chat messages, such as an agent's transcript. */
function asMessages(question) {
  try {
    const given = JSON.parse(question);
    const messages = given.messages ?? given;
    if (!messages[0].role) return null;
    const textOf = (content) => (Array.isArray(content) ? content.map((part) => part.text ?? "").join("\n") : `${content ?? ""}`);
    return messages.map((each) => ({ ...each, role: `${each.role}`, content: textOf(each.content), tool_calls: each.tool_calls?.map((call) => call) }));
  } catch {
    return null;
  }
}

class Turn {
  /** `earlier` are the messages before it. */
  constructor(question, earlier) {
    Object.assign(this, { question, earlier, given: [], answer: null, transcript: asMessages(question) });
    this.sofar = { text: "", tokens: [], sentences: [], actions: [] };
    this.view = new AnswerView((index) => this.level(index), (sentence) => this.tracer(sentence));
    this.status = Object.assign(make("p", "status quiet", "Waiting…"), { role: "status" });
    this.problem = Object.assign(make("p", "problem"), { role: "alert" });
    const asked = this.transcript ? conversation(this.transcript) : [make("h2", "question text", question)];
    this.element = make("article", "card turn", ...asked, this.view.element, this.status, this.problem);
  }

  /** What a reload needs. `share` gives a long text's number. */
  saved(share) {
    const { question, server, sofar, answer } = this;
    const status = this.isOver ? this.status.textContent : "A reload cut this off.";
    const given = this.given.map(({ name, text }) => [name, share(text)]);
    return { question, server, sofar, answer, given, status, problem: this.problem.textContent };
  }

  restore({ server, sofar, answer, given, status, problem }, texts) {
    Object.assign(this, { server, sofar, answer, isOver: true, given: given.map(([name, text]) => ({ name, text: texts[text] })) });
    [this.status.textContent, this.problem.textContent] = [status, problem];
    if ("risk" in sofar) return this.view.finish(sofar, this.documents);
    if (server) this.view.draw(sofar);
    this.view.enable(this.documents);
  }

  /** Its messages for later turns. A turn that failed has none, and a guard's notice is no answer. */
  get history() {
    return this.answer ? [...(this.transcript ?? [{ role: "user", content: this.question }]), { role: "assistant", content: this.answer }] : [];
  }

  /** The evidence, by its numbers. Until the answer's end, only the given documents are known. */
  get documents() {
    const found = this.sofar.actions.flatMap((action) => action.documents);
    const others = (this.sofar.documents ?? []).filter(({ origin }) => origin !== "context").map(({ document, origin, message, start, end }) => {
      const { content = "", tool_calls = [] } = this.messages[message] ?? {};
      const whole = origin === "call" ? tool_calls.map((call) => `${call.function?.name} ${argumentsOf(call)}`).join("\n") : content;
      return [document, { origin, text: origin === "retrieved" ? found.shift() : [...whole].slice(start ?? 0, end ?? undefined).join("") }];
    });
    return new Map([...this.given.entries(), ...others]);
  }

  level(index) {
    const retrieved = this.sofar.actions.some((action) => action.documents.length && action.sentence <= index);
    return this.server.thresholds[this.given.length || retrieved ? "with_context" : "plain"];
  }

  tracer(sentence) {
    const texts = [...this.documents.values()].filter(({ origin }) => !origin || origin === "retrieved").map((each) => each.text);
    return this.server.upstream || this.transcript ? null : tracer(sentence, this.question, texts, this.earlier.length);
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
    this.isOver = true;
  }

  get scoring() {
    return { context: this.given.map(({ name, text }) => ({ source: name, text })), evidence: this.server.evidence };
  }

  /** A gateway passes the messages on as they are, so there they must hold the documents. */
  get messages() {
    const texts = this.server.upstream ? this.given.map((each, at) => `[${at + 1}] ${each.text.trim()}`) : [];
    const own = this.transcript ?? [{ role: "user", content: this.question }];
    const last = own.findLast((each) => each.role === "user");
    const withTexts = (each) => ({ ...each, content: `Context:\n${texts.join("\n\n")}\n\nQuestion: ${each.content}` });
    return [...this.earlier, ...own.map((each) => (each === last && texts.length ? withTexts(each) : each))];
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
      if (groundling?.error && finish_reason) return this.unscored(groundling.error, guard);
    }
    throw new Error("The server gave no scores.");
  }

  finish(answer) {
    this.view.finish((this.sofar = answer), this.documents);
    const letters = [...answer.text];
    for (const { outcome, sentence } of answer.actions) {
      if (outcome === "withheld") letters.fill("", answer.sentences[sentence].start, answer.sentences[sentence].end);
    }
    this.answer = answer.actions.length ? letters.join("").replace(/(?<=\S) {2,}/g, " ").trim() : answer.text;
  }

  /** Under a guard, its text may hold a notice. */
  unscored(reason, guard) {
    this.answer = guard ? null : this.sofar.text;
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
