"""The shapes of Anthropic's Messages route, as far as scoring needs them."""

from collections.abc import Iterator
from copy import deepcopy

from groundling.json_values import Row, parsed, row, rows, text_of
from groundling.protocols.dialects import FIELD, CallDelta, ChatDialect, Delta, number
from groundling.protocols.shown import Shown, as_text

TEXT, TOOL_USE = "text", "tool_use"
_OWN_TOOLS = "web_", "code_execution", "tool_search", "mcp_"  # the upstream runs these itself
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class MessagesDialect(ChatDialect):
    route = "messages"
    names_events = True

    def __init__(self, body: Row, is_scaled: bool | None = None) -> None:
        super().__init__(body, is_scaled)
        self.message: Row = {}  # the reply so far, but for its content
        self.blocks: list[Row] = []  # of that content, which are complete
        self._open: dict[int, Row] = {}
        self._inputs: dict[int, str] = {}  # the JSON so far, of open calls

    @property
    def finds_evidence(self) -> bool:
        kinds = (str(tool.get("type")) for tool in rows(self.body.get("tools")))
        return bool(self.body.get("mcp_servers")) or any(k.startswith(_OWN_TOOLS) for k in kinds)

    def shown(self, choice: int = 0) -> Shown:
        shown = Shown()
        shown.say("system", text_of(self.body.get("system")))
        for message in rows(self.body.get("messages")):
            role = message["role"] if message.get("role") in ("system", "assistant") else "user"
            add_content(role, message.get("content"), shown)
        own = [each for each in self.blocks if each.get("type") not in (TEXT, TOOL_USE)]
        add_content("assistant", own, shown)
        return shown

    def asking(self) -> Row:
        """It has no log-probabilities to ask for."""
        return self.body

    def deltas(self, record: Row) -> Iterator[Delta]:
        kind, index = record.get("type"), number(record.get("index"))
        if kind in ("message", "message_start"):
            self.message = deepcopy(self.about(record))
            for block in rows(self.message.pop("content", None)):
                yield from self._begin(block)
                yield from self._end(block)
        elif kind == "content_block_start":
            self._open[index] = deepcopy(row(record.get("content_block")))
            yield from self._begin(self._open[index])
        elif kind == "content_block_delta":
            yield self._extend(index, row(record.get("delta")))
        elif kind == "content_block_stop" and index in self._open:
            if written := self._inputs.pop(index, ""):
                self._open[index]["input"] = parsed(written.encode()) or {}
            yield from self._end(self._open.pop(index))
        elif kind == "message_delta":
            counted = {k: v for k, v in row(record.get("usage")).items() if v is not None}
            self.message |= row(record.get("delta"))
            self.message["usage"] = row(self.message.get("usage")) | counted
        if kind in ("message", "message_delta") and (reason := self.message.get("stop_reason")):
            yield Delta(0, finish="length" if reason == "max_tokens" else str(reason))

    def _begin(self, block: Row) -> Iterator[Delta]:
        """Citations cut a sentence into several blocks, so only a tool between two parts them."""
        kinds = [each.get("type") for each in self.blocks]
        gap = "\n\n" if block.get("type") == TEXT and TEXT in kinds and kinds[-1] != TEXT else ""
        text, thinking = (text_of(block.get(key)) or "" for key in (TEXT, "thinking"))
        yield Delta(0, gap + text, reasoning=thinking)

    def _extend(self, index: int, delta: Row) -> Delta:
        block, kind = self._open.setdefault(index, {}), str(delta.get("type"))
        if key := _PIECES.get(kind):
            block[key] = (text_of(block.get(key)) or "") + (text_of(delta.get(key)) or "")
        elif kind == "input_json_delta":
            self._inputs[index] = self._inputs.get(index, "") + str(delta.get("partial_json", ""))
        elif kind == "citations_delta":
            block["citations"] = [*rows(block.get("citations")), delta.get("citation")]
        text, thinking = (text_of(delta.get(key)) or "" for key in (TEXT, "thinking"))
        return Delta(0, text, reasoning=thinking)

    def _end(self, block: Row) -> Iterator[Delta]:
        self.blocks.append(block)
        if block.get("type") == TOOL_USE:
            arguments = as_text(block.get("input") or {})
            yield Delta(0, calls=[CallDelta(len(self.blocks), str(block.get("name")), arguments)])

    def is_malformed(self, record: Row) -> bool:
        delta = record.get("delta")
        is_unreadable = not isinstance(delta, dict) or not isinstance(delta.get(TEXT, ""), str)
        return record.get("type") == "content_block_delta" and is_unreadable

    def restore(self, record: Row) -> None:
        """Nothing was added to the request."""

    def attach(self, record: Row, choice: int, scores: Row) -> None:
        record[FIELD] = scores

    def carrier(self, like: Row, choice: int, scores: Row) -> Row | None:
        return None

    def about(self, record: Row) -> Row:
        return row(record.get("message")) or record


def add_content(role: str, content: object, shown: Shown) -> None:
    """Add a message's blocks. Its results come before its text, and its calls after."""
    blocks = [{"type": TEXT, TEXT: content}] if isinstance(content, str) else rows(content)
    texts = (text_of(each.get(TEXT)) or "" for each in blocks if each.get("type") == TEXT)
    said = ("" if role == "assistant" else "\n").join(texts)
    if role == "assistant":
        shown.say(role, said)
    for block in blocks:
        kind = str(block.get("type"))
        if kind.endswith(TOOL_USE):
            shown.call(block.get("id"), block.get("name"), block.get("input") or {})
        elif kind.endswith("tool_result"):
            _add_result(block, shown)
        else:
            _add_document(block, shown)
    if role != "assistant":
        shown.say(role, said)


def _add_result(block: Row, shown: Shown) -> None:
    content = block.get("content") or ""
    if fetched := row(row(content).get("content")):
        _add_document(fetched, shown)
        content = {"url": row(content).get("url")}
    for part in rows(content):
        _add_document(part, shown)
    text = text_of(content) if isinstance(content, list) else as_text(content)
    shown.result(block.get("tool_use_id"), f"Error: {text}" if block.get("is_error") else text)


def _add_document(block: Row, shown: Shown) -> None:
    kind, source = block.get("type"), row(block.get("source"))
    if kind == "search_result":
        shown.document(text_of(block.get("content")), block.get("title") or block.get("source"))
    elif kind == "document" and source.get("type") in (TEXT, "content"):
        text = text_of(source.get("data") or source.get("content"))
        shown.document(
            "\n\n".join(filter(None, [text, text_of(block.get("context"))])), block.get("title")
        )
    elif kind in ("document", "container_upload"):
        shown.lacks("an attached file")
    elif kind == "web_search_result":
        shown.lacks("the pages of a web search")
