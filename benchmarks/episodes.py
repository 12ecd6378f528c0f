"""The graphs of the evaluation benchmark. Run as a script, this is the bare pool that they are raced against:

python -m benchmarks.episodes TARGET COUNT METRIC [NODES]
"""

import sys
import time

from wireloop import Graph, node

WAIT_SECONDS = 2


@node
def compute(seed):
    total = 0
    for n in range(400_000):
        total += n % 2
    return seed + total - 200_000


@node
def wait_for_model(seed):
    time.sleep(WAIT_SECONDS)
    return seed


@node
def nap(seed):
    time.sleep(0.3)
    return seed


@node
def echo(seed):
    return seed


def scoring(function) -> Graph:
    graph = Graph(name=function.__name__)
    scorer = graph.add(function)
    graph.graph_in("seed").out("value") >> scorer.in_("seed")
    scorer.out("value") >> graph.graph_out("score").in_("value")
    return graph


busy, waiting, napping, empty = map(scoring, (compute, wait_for_model, nap, echo))


def run_episode(seed: int) -> float:
    return graph.run({"seed": seed}, resources=resources)[metric]


if __name__ == "__main__":
    import multiprocessing

    from wireloop.targets import load_target

    target, count, metric, *nodes = sys.argv[1:]
    graph = load_target(target, nodes=nodes).graph
    resources = {name: nodeset.resource() for name, nodeset in graph.node_sets().items() if nodeset.resource}
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(sum(pool.imap_unordered(run_episode, range(int(count)))) / int(count))
