// The page of `serve`: the form, and the answer as it streams.

const MOST_TOKENS = 256;
const guards = [...byId("guards").querySelectorAll("input")];
let asking = null; // aborts the answer that is under way

function tell(status, problem = "") {
  byId("status").textContent = status;
  byId("problem").textContent = printable(problem);
  byId("status").hidden = !status;
  byId("problem").hidden = !problem;
}

/** The model's thresholds, guards and limits. */
async function connect() {
  const [model] = (await (await call("v1/models")).json()).data;
  byId("model").textContent = model.id;
  for (const box of guards) box.parentElement.hidden = !model.groundling.guards.includes(box.value);
  return model.groundling;
}

async function ask(signal) {
  const question = byId("question").value.trim();
  const context = [byId("document").value].filter((text) => text.trim());
  const guard = guards.filter((box) => box.checked).map((box) => box.value).join() || null;
  const { thresholds, limits, evidence } = await connect();
  const sofar = { tokens: [], sentences: [], actions: [] };
  const found = () => sofar.actions.flatMap((action) => action.documents);
  const level = (index) => {
    const retrieved = sofar.actions.some((action) => action.documents.length && action.sentence <= index);
    return context.length || retrieved ? thresholds.with_context : thresholds.plain;
  };
  const view = new AnswerView(level, (sentence) => tracer(sentence, question, [...context, ...found()]));
  byId("view").replaceChildren(view.element);
  const request = {
    messages: [{ role: "user", content: question }],
    max_tokens: Math.min(MOST_TOKENS, limits.new_tokens),
    stream: true,
    groundling: { context, guard, evidence },
  };
  let ending = "";
  for await (const choice of choicesOf(await call("v1/chat/completions", request, signal))) {
    if (choice.finish_reason) {
      view.finish(choice.groundling, { ...[...context, ...found()] });
      if (choice.finish_reason === "length") ending = "The answer was cut off at its limit of tokens.";
    } else {
      for (const name in sofar) sofar[name].push(...choice.groundling[name]);
      view.draw(sofar);
    }
  }
  return ending;
}

/** UTF-8, UTF-16 with its mark, or else Windows-1252. */
async function load(file) {
  if (!file) return;
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  let text;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    text = new TextDecoder("windows-1252").decode(bytes);
  }
  if (text.includes("\0") || text.startsWith("%PDF-")) {
    return tell("", `${file.name} isn't a text file. Paste its text instead.`);
  }
  byId("document").value = text;
  tell(`Opened ${file.name}.`);
}

byId("form").onsubmit = async (event) => {
  event.preventDefault();
  asking?.abort();
  const { signal } = (asking = new AbortController());
  byId("cancel").hidden = false;
  tell("Writing…");
  const told = await ask(signal).then(
    (ending) => [ending],
    (error) => (signal.aborted ? ["Cancelled."] : ["", error.message]),
  );
  if (asking.signal !== signal) return;
  byId("cancel").hidden = true;
  tell(...told);
};
byId("cancel").onclick = () => {
  asking.abort();
  byId("ask").focus();
};
byId("question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("form").requestSubmit();
};
byId("guards").onchange = ({ target }) => {
  const rival = guards.find((box) => box.value === { abstain: "stop", stop: "abstain" }[target.value]);
  if (rival) rival.checked = false;
};
byId("file").onchange = ({ target }) => load(target.files[0]);
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("document").classList.toggle("over", name === "dragover");
    if (name === "drop") load(event.dataTransfer.files[0]);
  });
}
connect().catch((error) => tell("", error.message));
