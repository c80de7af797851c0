"""LangChain: a chat model that keeps the scores, and a runnable that checks an answer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from groundling.answer import Answer
from groundling.errors import InputError, missing_extra

try:
    from langchain_core.runnables import RunnableLambda
    from langchain_openai import ChatOpenAI
except ImportError as error:
    raise missing_extra(error.name or "langchain-openai", "langchain") from None

if TYPE_CHECKING:
    from groundling.monitor import Monitor

__all__ = ["ChatGroundling", "checker"]

_FIELD = "groundling"
_NOT_SCORED = {"error": "The reply has no scores. Check that `base_url` is a groundling server's."}


class ChatGroundling(ChatOpenAI):  # type: ignore[misc]
    """`ChatOpenAI` for `groundling serve`. A message has its scores in `response_metadata`.

    A context or a guard goes in `extra_body={"groundling": {...}}`, here or in a call.
    """

    use_responses_api: bool | None = False  # LangChain drops that route's further fields unseen

    def _create_chat_result(self, response: Any, generation_info: Any = None) -> Any:
        result = super()._create_chat_result(response, generation_info)
        choices = response["choices"] if isinstance(response, dict) else map(dict, response.choices)
        for generation, choice in zip(result.generations, choices, strict=True):
            generation.message.response_metadata[_FIELD] = choice.get(_FIELD) or _NOT_SCORED
        return result

    def _convert_chunk_to_generation_chunk(self, chunk: dict[str, Any], *rest: Any) -> Any:
        """Put the scores on the last chunk only, since LangChain adds the chunks together."""
        generation = super()._convert_chunk_to_generation_chunk(chunk, *rest)
        choices = chunk.get("choices") or chunk.get("chunk", {}).get("choices") or [{}]
        if generation and choices[0].get("finish_reason"):
            generation.message.response_metadata[_FIELD] = choices[0].get(_FIELD) or _NOT_SCORED
        return generation


def checker(
    monitor: "Monitor",
    *,
    question: str = "input",
    documents: str = "context",
    answer: str = "answer",
) -> Any:
    """Return a runnable that adds `groundling`, an `Answer`, to a chain's output.

    The arguments name that output's keys; by default, those of a retrieval chain.
    """

    def check(output: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [key for key in (question, documents, answer) if key not in output]:
            raise InputError(
                f"The chain's output has no `{missing[0]}`. Name its keys to `checker`."
            )
        given, reply = output[documents], output[answer]
        context = given if isinstance(given, str) else list(map(_document, given))
        text = str(getattr(reply, "text", reply))
        scored: Answer = monitor.check(output[question], text, context=context)
        return {**output, _FIELD: scored}

    return RunnableLambda(check, name=_FIELD)


def _document(given: Any) -> Any:
    if not hasattr(given, "page_content"):
        return given
    return {"text": given.page_content, "source": given.metadata.get("source") or given.id}
