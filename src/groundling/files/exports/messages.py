"""Other tools' chat messages, in OpenAI's shape."""

from typing import Any

from groundling.conversation import Message
from groundling.files.cells import parsed
from groundling.json_values import row, rows
from groundling.protocols.recognition import has_anthropic_blocks
from groundling.protocols.shown import as_text
from groundling.text.calls import HERMES, ToolCall

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
    "human": "user",
    "ai": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "chatgpt": "assistant",
    "observation": "tool",
    "function_call": "assistant",  # ShareGPT's
}
CONTEXTS = "retrieval_context", "context"  # a message's own documents
_KEPT = "name", "tool_call_id", *CONTEXTS
_THOUGHTS = "reasoning", "thinking", "redacted_thinking"
_CALLS, _RESULTS = ("tool_call", "tool_use"), ("tool_call_response", "tool_result")


def to_messages(value: Any) -> list[Message] | None:
    """Convert a list of messages to OpenAI's shape. Return None for any other value."""
    if isinstance(items := parsed(value), list) and len(items) == 1 and _is_batch(items[0]):
        items = items[0]
    if not isinstance(items, list):
        return None
    found = [
        to_message(each)
        for each in items
        if not (_is_one_of(each, _THOUGHTS) or _is_definition(each))
    ]
    return [each for each in found if each] if found and all(found) else None


def is_plain(items: list[Any]) -> bool:
    """Return whether these are OpenAI's chat messages already."""
    has_roles = all(
        isinstance(m, dict) and _ROLES.get(str(m.get("role"))) == m.get("role", 0) for m in items
    )
    if not has_roles or has_anthropic_blocks(items) or any(map(_is_definition, items)):
        return False
    return not any("parts" in each for each in items)


def _is_definition(item: Any) -> bool:
    """LangChain's callback for Langfuse logs the tools on offer as messages."""
    content = row(row(item).get("content"))
    return (
        row(item).get("role") == "tool"
        and content.get("type") == "function"
        and "function" in content
    )


def _is_batch(item: Any) -> bool:
    """Return whether an item is a whole conversation, of which LangChain sends a list."""
    return isinstance(item, list) and bool(item) and not isinstance(item[0], str)


def to_message(given: Any) -> Message | None:
    """Convert one message to OpenAI's shape. Return None for any other value."""
    if isinstance(given, list) and len(given) == 2:  # LangChain's short form
        given = {"role": given[0], "content": given[1]}
    if not isinstance(given, dict):
        return None
    if isinstance(given.get("kwargs"), dict) and isinstance(given.get("id"), list):
        kind = "".join(map(str, given["id"][-1:])).lower().partition("message")[0]
        given = {"role": kind, **given["kwargs"]}
    elif isinstance(given.get("data"), dict):
        given = {"type": given.get("type"), **given["data"]}
    elif "contents" in given and not given.get("content"):  # OpenInference's
        parts = rows(given["contents"])
        given = given | {"content": [row(each.get("message_content")) or each for each in parts]}
    role = _ROLES.get(str(given.get("role") or given.get("from") or given.get("type")).lower())
    calls = given.get("tool_calls") or []
    key = next((k for k in ("content", "value", "parts") if k in given), "")
    if not (role and isinstance(calls, list) and (key or calls)):
        return None
    message = {"role": role, "content": given.get(key)}
    if isinstance(parts := message["content"], list):
        calls = calls or [part for part in parts if _is_one_of(part, _CALLS)]
        message["role"] = "tool" if parts and all(_is_one_of(p, _RESULTS) for p in parts) else role
        message["content"] = [_part(p) for p in parts if not _is_one_of(p, _THOUGHTS + _CALLS)]
    elif isinstance(parts, dict) and role == "tool":
        message["content"] = as_text(parts)
    message |= {key: given[key] for key in _KEPT if given.get(key)}
    return message | ({"tool_calls": list(map(_call, calls))} if calls else {})


def text_of(message: Message) -> Any:
    """Return a message's text, with its tool calls as a model would write them."""
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [HERMES.written(ToolCall(each["name"], each["arguments"])) for each in functions]
    return "\n".join(filter(None, [content, *calls])) if isinstance(content, str) else content


def _is_one_of(part: Any, kinds: tuple[str, ...]) -> bool:
    return isinstance(part, dict) and part.get("type") in kinds


def _part(part: Any) -> dict[str, Any]:
    """Convert a part of a message to text. An image or the like stays, and is refused later."""
    if not isinstance(part, dict):
        return {"type": "text", "text": as_text(part)}
    if "text" not in part and _is_one_of(part, ("text", *_RESULTS)):
        return {"type": "text", "text": as_text(part.get("content", part.get("response")))}
    return part


def _call(given: Any) -> dict[str, Any]:
    call = row(row(given).get("tool_call")) or row(given)
    own = call["function"] if isinstance(call.get("function"), dict) else call
    arguments: Any = next((own[key] for key in ("arguments", "args", "input") if key in own), {})
    function = {"name": str(own.get("name")), "arguments": as_text(arguments)}
    return {"id": call.get("id") or "call", "type": "function", "function": function}
