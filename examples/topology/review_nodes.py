"""The node types and the condition that review.json names.

wireloop run review.json --nodes review_nodes.py --input text="Simply add it"
"""


def max_words(name, config):
    def check(state):
        if len(state["text"].split()) > config["limit"]:
            return {"notes": f"over {config['limit']} words"}

    return check


def banned_words(name, config):
    def check(state):
        words = state["text"].lower().split()
        return {"notes": [f"avoid '{word}'" for word in config["words"] if word in words]}

    return check


def say(name, config):
    return lambda state: {"verdict": config["verdict"]}


NODE_TYPES = {"max_words": max_words, "banned_words": banned_words, "say": say}
CONDITIONS = {"has_notes": lambda state: "yes" if state["notes"] else "no"}
