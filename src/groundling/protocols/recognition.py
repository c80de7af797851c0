"""Tell a request's protocol from its shape, where no route names it."""

from groundling.json_values import Row, rows
from groundling.protocols.anthropic import MessagesDialect
from groundling.protocols.dialects import ChatDialect, CompletionDialect
from groundling.protocols.responses import ResponsesDialect

_ANTHROPICS = "tool_use", "tool_result", "document", "search_result", "thinking"  # kinds of block


def dialect_of(request: Row) -> ChatDialect:
    if not (messages := rows(request.get("messages"))):
        return (ResponsesDialect if "input" in request else CompletionDialect)(request)
    is_anthropics = request.get("system") or has_anthropic_blocks(messages)
    return (MessagesDialect if is_anthropics else ChatDialect)(request)


def replying(response: Row) -> ChatDialect | None:
    """Return a dialect that reads this reply, if it is one of the Responses or Messages routes'."""
    if response.get("object") == "response":
        return ResponsesDialect({})
    is_message = response.get("type") == "message" and "stop_reason" in response
    if is_message or (response.get("role") == "assistant" and has_anthropic_blocks([response])):
        return MessagesDialect({})
    return None


def has_response_items(items: list[Row]) -> bool:
    return any(str(each.get("type")).endswith(("_call", "_call_output")) for each in items)


def has_anthropic_blocks(messages: list[Row]) -> bool:
    blocks = (block for each in messages for block in rows(each.get("content")))
    return any(str(block.get("type")).endswith(_ANTHROPICS) for block in blocks)
