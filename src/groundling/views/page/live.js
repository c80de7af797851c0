// The page of `serve`: a conversation, and the form that goes on with it.

const KEPT = "groundling conversation 1";
const TYPED = ["document", "question", "given"];
const guards = [...byId("guards").querySelectorAll("input")];
let turns = [];
let asking = new AbortController(); // ends the turn that is under way

/** The chosen model's id, thresholds, guards and limits. */
async function connect(signal) {
  const models = (await (await call("v1/models", null, signal)).json()).data ?? [];
  const model = models.find((each) => each.id === byId("writer").value) ?? models[0];
  if (!model) throw new Error("The server lists no model.");
  byId("writer").replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === model.id)));
  byId("writers").hidden = models.length < 2;
  byId("model").textContent = models.length < 2 ? model.id : "";
  byId("problem").textContent = "";
  for (const box of guards) box.parentElement.hidden = !model.groundling.guards.includes(box.value);
  explainLevels(model.groundling.thresholds.plain, model.groundling.thresholds.with_context);
  return { id: model.id, ...model.groundling };
}

function chosenGuards() {
  return guards.filter((box) => box.checked && !box.parentElement.hidden).map((box) => box.value).join() || null;
}

const messagesSoFar = () => turns.flatMap((turn) => turn.history);

function addTurn(question) {
  turns.push(new Turn(question, messagesSoFar()));
  byId("turns").append(turns.at(-1).element);
  byId("turns").hidden = byId("anew").hidden = false;
  return turns.at(-1);
}

/** The tab keeps these until it is closed. If they don't fit, the browser asks before it leaves. */
function keep(event) {
  const texts = new Map();
  const share = (text) => texts.get(text) ?? texts.set(text, texts.size).get(text);
  const kept = {
    turns: turns.map((turn) => turn.saved(share)),
    files: [...files].filter((each) => each.text).map(({ name, text }) => [name, share(text)]),
    fields: TYPED.map((id) => share(byId(id).value)),
    isPasting: byId("pasting").open,
  };
  try {
    sessionStorage.setItem(KEPT, JSON.stringify({ ...kept, texts: [...texts.keys()] }));
  } catch {
    event.preventDefault();
  }
}

function restore() {
  const { turns, files, fields, isPasting, texts } = JSON.parse(sessionStorage.getItem(KEPT)) ?? {};
  if (!texts) return;
  for (const [name, text] of files) addFile({ name, text: texts[text] });
  for (const turn of turns) addTurn(turn.question).restore(turn, texts);
  TYPED.forEach((id, at) => (byId(id).value = texts[fields[at]]));
  byId("pasting").open = isPasting;
}

const pastedAnswer = () => (byId("pasting").open ? byId("given").value.trim() : "");
const labelButton = () => (byId("ask").textContent = pastedAnswer() ? "Check" : "Ask");

byId("form").onsubmit = async (event) => {
  event.preventDefault();
  const [question, pasted] = [byId("question").value.trim(), pastedAnswer()];
  if (!question) return;
  asking.abort();
  const [{ signal }, turn] = [(asking = new AbortController()), addTurn(question)];
  byId("cancel").hidden = false;
  byId("question").value = "";
  byId("form").scrollIntoView({ block: "nearest" });
  turn.element.scrollIntoView({ block: "nearest" });
  await turn.run(signal, pasted, chosenGuards);
  if (asking.signal !== signal) return;
  byId("cancel").hidden = true;
  if (turn.answer === null) byId("question").value ||= question; // so that it can be sent again
  else if (byId("given").value.trim() === pasted) byId("given").value = "";
  labelButton();
  turn.element.scrollIntoView({ block: turn.problem.textContent ? "end" : "nearest" });
};
byId("cancel").onclick = () => {
  asking.abort();
  byId("question").focus({ preventScroll: true });
};
byId("anew").onclick = () => {
  asking.abort();
  asking = new AbortController();
  turns = [];
  byId("turns").replaceChildren();
  byId("turns").hidden = byId("cancel").hidden = byId("anew").hidden = true;
  byId("question").focus();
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
byId("given").oninput = byId("pasting").ontoggle = labelButton;
byId("key").onchange = () => connect().then(retryFiles, (error) => (byId("problem").textContent = printable(error.message)));
for (const name of ["beforeunload", "pagehide"]) addEventListener(name, keep);
byId("key").onchange();
byId("question").focus({ preventScroll: true });
restore();
