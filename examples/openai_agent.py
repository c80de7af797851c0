"""An agent of OpenAI's Agents SDK, whose guardrail holds the answer against the tools' results.

python examples/openai_agent.py http://127.0.0.1:11434/v1 llama3.2
"""

import json
import sys
from typing import Any

import agents
from openai import AsyncOpenAI

from groundling import Monitor

url, name = sys.argv[1:]
monitor = Monitor.load(None)  # the verifier alone
agents.set_tracing_disabled(True)


@agents.function_tool
def cancel_order(order: str) -> str:
    """Cancel an order by its number."""
    return json.dumps(
        {"success": False, "error": f"Order {order} has shipped, and can't be cancelled."}
    )


class KeepPrompt(agents.AgentHooks):
    """A guardrail is given only the answer, so this keeps what the model was last shown."""

    async def on_llm_start(self, run: Any, agent: Any, system: str | None, items: Any) -> None:
        run.context["request"] = {"instructions": system, "input": items}


@agents.output_guardrail
async def borne_out(run: Any, agent: Any, output: str) -> agents.GuardrailFunctionOutput:
    answer = await monitor.acheck(run.context["request"], output)
    return agents.GuardrailFunctionOutput(output_info=answer, tripwire_triggered=answer.flagged)


agent = agents.Agent(
    name="Support",
    model=agents.OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=url, api_key="unused")),
    tools=[cancel_order],
    hooks=KeepPrompt(),
    output_guardrails=[borne_out],
)
try:
    print(agents.Runner.run_sync(agent, "Please cancel order 4417.", context={}).final_output)
except agents.OutputGuardrailTripwireTriggered as tripped:
    for sentence in tripped.guardrail_result.output.output_info.sentences:
        if sentence.flagged:
            print(f"Caught: {sentence.text} (risk {sentence.risk:.2f})")
    print("I'll pass this on to a colleague.")
