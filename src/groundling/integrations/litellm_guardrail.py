"""A guardrail for LiteLLM's proxy, which has a groundling server check each answer.

It imports nothing of groundling's, so it can be copied beside the proxy's configuration.
"""

import json
import os
from typing import Any

import httpx
from litellm.exceptions import GuardrailRaisedException
from litellm.integrations.custom_guardrail import CustomGuardrail

__all__ = ["GroundlingGuardrail"]

_PROMPT = "messages", "system", "input", "instructions", "prompt", "previous_response_id"
_TIMEOUT = 180  # seconds, with the wait in the server's queue
_CALL = '<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'


class GroundlingGuardrail(CustomGuardrail):  # type: ignore[misc]
    """Refuses an answer that is flagged, or that couldn't be checked.

    With `on_flagged: log`, it only adds the result to LiteLLM's logs. An answer without documents
    or tool results passes, unless the server has a model to score it by.
    """

    def __init__(
        self,
        api_base: str = "http://127.0.0.1:8000/v1",
        api_key: str | None = None,
        threshold: float | None = None,
        on_flagged: str = "block",
        **options: Any,
    ) -> None:
        if on_flagged not in ("block", "log"):
            raise ValueError(f"`on_flagged` is block or log, not {on_flagged!r}.")
        super().__init__(**options)
        key = api_key or os.environ.get("GROUNDLING_API_KEY")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._web = httpx.AsyncClient(base_url=api_base, headers=headers, timeout=_TIMEOUT)
        self._threshold, self._blocks = threshold, on_flagged == "block"
        # LiteLLM reads these. A stream is checked once, and held until then if it may be refused.
        self.streaming_end_of_stream_only = True
        self.streaming_buffer_until_moderated = self._blocks

    async def apply_guardrail(
        self, inputs: Any, request_data: dict[str, Any], input_type: str, logging_obj: Any = None
    ) -> Any:
        if input_type != "response":
            return inputs
        parts = [*inputs.get("texts", ()), *map(_written, inputs.get("tool_calls") or ())]
        answers = parts if request_data.get("n") not in (None, 1) else ["\n".join(parts)]
        for answer in filter(str.strip, answers):
            result = await self._check(request_data, answer)
            is_bad = bool(result.get("flagged") or result.get("error"))
            status = "guardrail_intervened" if is_bad and self._blocks else "success"
            self.add_standard_logging_guardrail_information_to_request_data(
                guardrail_json_response=result, request_data=request_data, guardrail_status=status
            )
            if is_bad and self._blocks:
                raise GuardrailRaisedException(self.guardrail_name, _why(result))
        return inputs

    async def _check(self, request: dict[str, Any], answer: str) -> dict[str, Any]:
        """Return the scores without the text, an `error`, or nothing if nothing can score it."""
        prompt = {key: request[key] for key in _PROMPT if request.get(key)}
        body = {"prompt": prompt, "answer": answer, "threshold": self._threshold}
        try:
            found = (await self._web.post("check", json=body)).json()
        except (httpx.HTTPError, ValueError) as error:
            return {"error": f"The groundling server didn't answer ({type(error).__name__})."}
        if "risk" not in found:
            refusal = found.get("error") or {}
            is_unscorable = refusal.get("code") == "no_signal"
            return {} if is_unscorable else {"error": refusal.get("message", "It has no scores.")}
        verdicts = [
            each["unchecked"] or (each["support"] or {}).get("verdict", "flagged")
            for each in found["sentences"]
            if each["flagged"]
        ]
        return {"risk": found["risk"], "flagged": found["flagged"], "verdicts": verdicts}


def _written(call: Any) -> str:
    function = dict(dict(call).get("function") or {})
    name, arguments = json.dumps(function.get("name")), function.get("arguments") or "{}"
    return _CALL.format(name=name, arguments=arguments)


def _why(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"The answer couldn't be checked. {result['error']}"
    verdicts = "".join(f", {each}" for each in dict.fromkeys(result["verdicts"]))
    return f"The answer was flagged (risk {result['risk']:.2f}{verdicts})."
