"""The new process of the `cold-start` benchmark. It imports only what an application would.

Its arguments are the kind of saver, the table, the bucket or "", the thread, and the seconds that
the model takes. `AWS_ENDPOINT_URL` leads it to the emulator. It prints its figures as JSON.
"""

import json
import sys
import time
from itertools import pairwise

kind, table, bucket, thread_id, think = sys.argv[1:]
marks = [("", time.perf_counter(), time.process_time())]


def done(phase: str, waited: float = 0) -> None:
    marks.append((phase, time.perf_counter() - waited, time.process_time()))


def main() -> None:
    import boto3  # noqa: F401
    from langgraph.graph import START, MessagesState, StateGraph

    class State(MessagesState):
        document: bytes

    def model(state: object) -> object:
        time.sleep(float(think))
        return {"messages": [("ai", "Hello.")]}

    builder = StateGraph(State).add_node(model).add_edge(START, "model")
    done("boto3 and LangGraph")

    if kind == "ours":
        from langgraph_dynamodb import DynamoDBSaver, S3Offload

        options = {"s3": S3Offload(bucket)} if bucket else {}
    else:
        from langgraph_checkpoint_aws import DynamoDBSaver

        options = {"s3_offload_config": {"bucket_name": bucket}} if bucket else {}
    done("import the saver")

    graph = builder.compile(checkpointer=DynamoDBSaver(table, **options))
    done("make it")

    state = graph.invoke(
        {"messages": [("user", "Hi!")]}, {"configurable": {"thread_id": thread_id}}
    )
    done("first turn", waited=float(think))

    figures = {"messages": len(state["messages"])}
    for column, unit in ((1, "ms"), (2, "CPU ms")):
        for before, after in pairwise(marks):
            figures[f"{unit}: {after[0]}"] = (after[column] - before[column]) * 1000
        figures[f"{unit}: the saver in all"] = (marks[-1][column] - marks[1][column]) * 1000
    print(json.dumps(figures))


main()
