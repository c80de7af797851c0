"""A LangGraph agent whose last answer is held against its tools' results.

groundling serve --upstream http://127.0.0.1:11434/v1
python examples/langgraph_agent.py http://127.0.0.1:8000/v1 llama3.2
"""

import sys
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from groundling.integrations.langchain import ChatGroundling


@tool
def cancel_order(order: str) -> dict[str, Any]:
    """Cancel an order by its number."""
    return {"success": False, "error": f"Order {order} has shipped, and can't be cancelled."}


url, name = sys.argv[1:]
model = ChatGroundling(base_url=url, api_key="unused", model=name).bind_tools([cancel_order])


def write(state: MessagesState) -> MessagesState:
    return {"messages": [model.invoke(state["messages"])]}


def route(state: MessagesState) -> str:
    last = state["messages"][-1]
    if last.tool_calls:
        return "tools"
    # A reply that couldn't be scored has no `flagged`, and isn't trusted either.
    return "hand_over" if last.response_metadata["groundling"].get("flagged", True) else END


def hand_over(state: MessagesState) -> MessagesState:
    for sentence in state["messages"][-1].response_metadata["groundling"].get("sentences", ()):
        if sentence["flagged"]:
            print(f"Caught: {sentence['text']} (risk {sentence['risk']:.2f})")
    return {"messages": [AIMessage("I'll pass this on to a colleague.")]}


graph = StateGraph(MessagesState).add_node(write).add_node(hand_over)
graph.add_node("tools", ToolNode([cancel_order])).add_conditional_edges("write", route)
graph.add_edge(START, "write").add_edge("tools", "write")
state = graph.compile().invoke({"messages": [("user", "Please cancel order 4417.")]})
print(state["messages"][-1].text)
