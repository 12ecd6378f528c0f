"""Writing threads without a scheduler, for the journal's own tests."""

from contextlib import contextmanager

from wireloop.checkpoint.records import TaskResult


@contextmanager
def writing(saver, thread="t", durability="async", status="done", **where):
    claim = saver.claim(thread, durability, graph="demo", kind="stategraph")
    try:
        yield claim.writer(**where)
    finally:
        claim.close(status)


def message(n):
    return {"n": n, "text": f"{n:.>1000}"}


def chat(saver, steps, thread="t", durability="async"):
    """Go on with a conversation for `steps` steps, and return all its messages."""
    with writing(saver, thread, durability) as writer:
        messages = writer.start.values["messages"] if writer.start else []
        for n in range(len(messages), len(messages) + steps):
            write = [message(n)]
            messages = messages + write
            result = TaskResult("0", "talk", [("messages", write)])
            writer.commit(
                {"messages": messages}, step=n, results=[result], appended=["messages"], next=["talk"]
            )
    return messages


def cold(saver):
    """The saver, made to read from storage as a new process would."""
    saver.reader.forget()
    return saver


def stored_bytes(saver, thread="t"):
    storage = saver.storage
    return sum(
        len(row) for log in storage.logs(thread) for _, row in storage.read(log.id, log.last, log.last)
    )
