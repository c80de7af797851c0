"""LlamaIndex: an evaluator, and a query engine whose responses carry their scores."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from groundling.errors import GroundlingError, missing_extra

try:
    from llama_index.core.base.base_query_engine import BaseQueryEngine
    from llama_index.core.evaluation import BaseEvaluator, EvaluationResult
except ImportError as error:
    raise missing_extra(error.name or "llama-index-core", "llamaindex") from None

if TYPE_CHECKING:
    from groundling.monitor import Monitor

__all__ = ["GroundlingEvaluator", "ScoredQueryEngine"]

_FIELD = "groundling"


class GroundlingEvaluator(BaseEvaluator):  # type: ignore[misc]
    """An evaluator that passes a response if nothing is flagged. Its `score` is 1 - risk."""

    def __init__(self, monitor: "Monitor") -> None:
        self._monitor = monitor

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[str] | None = None,
        **_: Any,
    ) -> Any:
        given = {"query": query, "response": response, "contexts": contexts}
        try:
            answer = await self._monitor.acheck(query or "", response or "", context=contexts)
        except GroundlingError as error:
            why = {"invalid_result": True, "invalid_reason": str(error)}
            return EvaluationResult(**given, passing=False, **why)
        flagged = [
            f"{each.support.verdict if each.support else 'doubtful'}: {each.text}"
            for each in answer.sentences
            if each.flagged
        ]
        passing = not (flagged or answer.flagged)
        return EvaluationResult(
            **given, passing=passing, score=1 - answer.risk, feedback="\n".join(flagged)
        )

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts: dict[str, Any]) -> None:
        """Do nothing, as this evaluator has no prompts."""


class ScoredQueryEngine(BaseQueryEngine):  # type: ignore[misc]
    """Wraps a query engine, and checks its responses against their source nodes.

    The result is in `metadata["groundling"]`. A stream gets it once it has been read to the end.
    """

    def __init__(self, engine: Any, monitor: "Monitor") -> None:
        super().__init__(engine.callback_manager)
        self._engine, self._monitor = engine, monitor

    def _query(self, query_bundle: Any) -> Any:
        return self._scored(query_bundle.query_str, self._engine.query(query_bundle))

    async def _aquery(self, query_bundle: Any) -> Any:
        response = await self._engine.aquery(query_bundle)
        return await asyncio.to_thread(self._scored, query_bundle.query_str, response)

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {"engine": self._engine}

    def _scored(self, query: str, response: Any) -> Any:
        metadata = response.metadata = dict(response.metadata or {})
        context = [
            {"text": each.get_content(), "id": each.node_id} for each in response.source_nodes
        ]

        def check(text: str) -> None:
            try:
                metadata[_FIELD] = self._monitor.check(query, text, context=context).to_dict()
            except GroundlingError as error:
                metadata[_FIELD] = {"error": str(error)}

        def streamed(pieces: Iterator[str]) -> Iterator[str]:
            text = ""
            for piece in pieces:
                text += piece
                yield piece
            check(text)

        async def awaited(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
            text = ""
            async for piece in pieces:
                text += piece
                yield piece
            await asyncio.to_thread(check, text)

        if (pieces := getattr(response, "response_gen", None)) is None:
            check(str(response) if response.response else "")
        else:
            metadata[_FIELD] = {"error": "The stream hasn't been read to its end."}
            response.response_gen = (awaited if hasattr(pieces, "__anext__") else streamed)(pieces)
        return response
