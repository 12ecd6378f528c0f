"""A ReAct agent whose refunds wait for a person, for as long as it takes and across processes.

    python examples/approval_agent.py          # runs until the refund needs approval, and exits
    python examples/approval_agent.py yes      # or `no`: another process takes the run up and finishes it

It needs no other package. With OPENAI_MODEL set, and the `llm` extra, a real model replaces the stand-in.
"""

import os
import sys

from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.graph import START, MessagesState, StateGraph
from wireloop.prebuilt import tools_condition
from wireloop.types import Command, interrupt

REFUND = {
    "name": "refund",
    "description": "Pay an order back.",
    "parameters": {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]},
}


def refund(order):
    # The node starts again when it is resumed, so ask before doing anything that must happen only once.
    if interrupt(f"Refund order {order}?") != "yes":
        return f"The refund of {order} was declined."
    return f"Order {order} is refunded."


def stand_in_model(messages):
    if messages[-1].type == "tool":
        return {"role": "assistant", "content": messages[-1].content}
    return {"role": "assistant", "tool_calls": [{"id": "1", "name": "refund", "args": {"order": "A17"}}]}


def agent(state):
    if "OPENAI_MODEL" not in os.environ:
        return {"messages": stand_in_model(state["messages"])}
    from wireloop.nodes.model import ChatModel

    return {"messages": ChatModel().complete(state["messages"], tools=[REFUND]).message}


def tools(state):
    def answer(call):
        return {"role": "tool", "tool_call_id": call["id"], "content": refund(**call["args"])}

    return {"messages": [answer(call) for call in state["messages"][-1].tool_calls]}


builder = StateGraph(MessagesState).add_node(agent).add_node(tools)
builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")

if __name__ == "__main__":
    with SqliteSaver.from_conn_string("refunds.db") as saver:
        given = Command(resume=sys.argv[1]) if sys.argv[1:] else {"messages": "My order A17 came broken."}
        state = builder.compile(saver).invoke(given, {"configurable": {"thread_id": "customer-1"}})
    print(state["__interrupt__"][0].value if "__interrupt__" in state else state["messages"][-1].content)
