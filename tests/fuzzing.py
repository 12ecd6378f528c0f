"""What the fuzz tests share. `WIRELOOP_FUZZ=50` tries fifty times as many examples."""

import copy
import json
import os

from hypothesis import settings
from hypothesis import strategies as st


def seeded(examples=150, **more):
    examples *= int(os.environ.get("WIRELOOP_FUZZ", 1))
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples, **more)


def damage(*words):
    """Up to three changes to a JSON document: where, whether to remove that value, and what to put there."""
    known = st.sampled_from(["", *words])
    junk = st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.just(10**400)
        | st.floats()
        | known
        | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(known, inner, max_size=2),
        max_leaves=4,
    )
    return st.lists(st.tuples(st.integers(0, 999), st.booleans(), junk), min_size=1, max_size=3)


def damaged(document, changes):
    document = json.loads(json.dumps(document))
    for where, remove, value in changes:
        found = list(_places(document))
        owner, key = found[where % len(found)]
        if remove:
            del owner[key]
        else:
            owner[key] = copy.deepcopy(value)
    return document


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
