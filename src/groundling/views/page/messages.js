// A conversation's messages, with each tool call beside its result.

function message(role, content) {
  return make("div", "message", make("span", "quiet", role), formatted("said", content));
}

const argumentsOf = (call) => {
  const given = call?.function?.arguments ?? call;
  return typeof given === "string" ? given : JSON.stringify(given);
};

/** A result goes to the waiting call with its id, or else to the first that waits. */
function conversation(messages) {
  const [shown, waiting] = [[], []];
  for (const { role, content, tool_calls, tool_call_id } of messages) {
    if (role === "tool" && waiting.length) {
      const [{ slot }] = waiting.splice(Math.max(waiting.findIndex((each) => each.id === tool_call_id), 0), 1);
      slot.replaceWith(formatted("said result", content));
    } else if (content || !tool_calls?.length) {
      if (role === "user") waiting.length = 0;
      shown.push(message(role, content));
    }
    for (const call of tool_calls ?? []) {
      const slot = make("p", "quiet", "No result.");
      const made = make("div", "said text", make("strong", "", `${call?.function?.name ?? "tool"}`), " ", make("code", "", argumentsOf(call)));
      shown.push(make("div", "message", make("span", "quiet", "call"), make("div", "call", made, slot)));
      waiting.push({ id: call?.id, slot });
    }
  }
  return shown;
}
