// The page of `serve`: a conversation, and the form that goes on with it.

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

/** A turn that was cancelled or failed is no part of what the model is told. */
function messagesSoFar() {
  const whole = turns.filter((turn) => turn.answer);
  return whole.flatMap(({ question, answer }) => [{ role: "user", content: question }, { role: "assistant", content: answer }]);
}

const pastedAnswer = () => (byId("pasting").open ? byId("given").value.trim() : "");
const labelButton = () => (byId("ask").textContent = pastedAnswer() ? "Check" : "Ask");

byId("form").onsubmit = async (event) => {
  event.preventDefault();
  const [question, pasted] = [byId("question").value.trim(), pastedAnswer()];
  if (!question) return;
  asking.abort();
  const [{ signal }, turn] = [(asking = new AbortController()), new Turn(question, messagesSoFar())];
  turns.push(turn);
  byId("turns").append(turn.element);
  byId("turns").hidden = byId("cancel").hidden = byId("anew").hidden = false;
  byId("question").value = "";
  if (pasted) byId("given").value = "";
  labelButton();
  byId("form").scrollIntoView({ block: "nearest" });
  turn.element.scrollIntoView({ block: "nearest" });
  await turn.run(signal, pasted, chosenGuards);
  if (asking.signal !== signal) return;
  byId("cancel").hidden = true;
  if (!turn.answer && !byId("question").value) { // so that it can be sent again
    byId("question").value = question;
    byId("given").value ||= pasted;
    labelButton();
  }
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
byId("key").onchange = () => connect().catch((error) => (byId("problem").textContent = printable(error.message)));
byId("key").onchange();
byId("question").focus({ preventScroll: true });
