"""Network simplex on a few candidate arcs, with the potentials held under caps that rise.

Each node's artificial arc costs a guess at its potential plus a margin, and so caps that
potential. The caps rise only while mass is left on those arcs. Potentials therefore stay near the
guess, which keeps the candidates relevant, and no larger than the plan needs, which keeps a huge
cost that the plan can avoid from swamping the digits of the others.
"""

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import formula, kernel
from divergia._core.scalar import running_min
from divergia.transport.exact.pricing import WIDTH, Candidates
from divergia.transport.exact.tree import EPSILON, Tree, pivot, recompute_potentials

# What `improve` asks of its caller: fresh candidates, another call, or nothing more.
PRICE, RESUME, OPTIMAL, STUCK = range(4)

# The entries of the `state` array: the caps' next rise, the rise up to which they need not wait
# for an optimum, the least and greatest cost magnitudes, the mass that rounding may strand, the
# pivots so far, and their number at the last pricing (-1 if the caps have risen since).
RISE, EARLY, SMALLEST, LARGEST, DUST, PIVOTS, PRICED_AT = range(7)
STATE_SIZE = 7

# Nodes whose candidates compete for one pivot.
_GROUP = 16
# Node visits between returns to Python, where Ctrl-C is seen.
_WORK_PER_CALL = 100_000_000


@kernel
def plant(
    tree: Tree,
    candidates: Candidates,
    weights: Floats,
    guess: Floats,
    smallest: float,
    largest: float,
) -> Floats:
    """Start with all mass on the artificial arcs, and the potentials (f, g) at `guess`.

    Returns the state that `improve` carries from call to call.
    """
    root = len(weights)
    for node in range(root + 1):
        tree.parent[node], tree.last[node], tree.size[node] = root, node, 1
        tree.after[node], tree.before[node] = node + 1, node - 1
    tree.after[root], tree.before[0] = 0, root
    tree.last[root], tree.size[root] = root - 1, root + 1
    imbalance = 0.0
    for node in range(root):
        for slot in range(WIDTH + 1):
            candidates.others[node, slot], candidates.costs[node, slot] = root, np.inf
        tree.flow[node] = weights[node]
        tree.cost[node] = candidates.costs[node, WIDTH] = guess[node]
        imbalance += weights[node] if node < tree.n_rows else -weights[node]
    state = np.empty(STATE_SIZE, np.float64)
    # A cost that is all zeros, or that underflowed when scaled, must still let the caps rise.
    state[SMALLEST], state[LARGEST] = smallest if 0 < smallest < np.inf else 1e-300, largest
    state[RISE] = state[PIVOTS] = state[PRICED_AT] = 0.0
    state[DUST] = 16 * EPSILON + 2 * abs(imbalance)
    recompute_potentials(tree)
    return state


@kernel
def improve(tree: Tree, candidates: Candidates, weights: Floats, state: Floats) -> int:
    """Pivot until no candidate saves anything, raise the caps if need be, and say what is next."""
    if state[RISE] == 0:
        typical = _typical_reduced_cost(tree, candidates, weights)
        state[RISE] = 4 * typical if typical > 0 else state[SMALLEST]
        state[EARLY] = 32 * state[RISE]
        stranded = 1.0
    else:
        budget = 1 + _WORK_PER_CALL // len(weights)
        pivots = _exhaust(tree, candidates, budget)
        state[PIVOTS] += pivots
        recompute_potentials(tree)
        if pivots == budget:
            return RESUME
        settled = state[PIVOTS] == state[PRICED_AT]
        stranded = _stranded_mass(tree, weights, state[DUST])
        if settled and stranded == 0:
            return OPTIMAL
        if settled and state[RISE] > 8 * len(weights) * (state[LARGEST] + state[EARLY]):
            return STUCK
        # The first few rises are cheap in digits, so they need not wait for an optimum.
        early = state[RISE] < state[EARLY]
        if state[PRICED_AT] < 0 or stranded == 0 or not (settled or early):
            state[PRICED_AT] = state[PIVOTS]
            return PRICE
    for node in range(len(weights)):
        # Where only rounding is stranded, heavy nodes keep their caps, and so come to hold it.
        if stranded > _negligible(weights, node, state[DUST]):
            candidates.costs[node, WIDTH] += state[RISE]
            if tree.parent[node] == len(weights):
                tree.cost[node] += state[RISE]
    state[RISE] *= 2 if 4 * state[RISE] < state[EARLY] else 8
    state[PRICED_AT] = -1
    recompute_potentials(tree)
    return RESUME


@formula
def _typical_reduced_cost(tree: Tree, candidates: Candidates, weights: Floats) -> float:
    """Average the candidates, none counting for more than the size of the potentials."""
    size = total = 0.0
    for node in range(len(weights)):
        size += weights[node] * abs(tree.potential[node])
    for node in range(len(weights)):
        for slot in range(WIDTH):
            drop = tree.potential[node] - tree.potential[candidates.others[node, slot]]
            reduced = candidates.costs[node, slot] - (drop if node < tree.n_rows else -drop)
            if reduced < np.inf:
                total += weights[node] * running_min(reduced, size)
    return total / (2 * WIDTH)


@formula
def _negligible(weights: Floats, node: int, dust: float) -> float:
    return dust * running_min(1.0, 2 * len(weights) * weights[node])  # type: ignore[no-any-return]


@formula
def _stranded_mass(tree: Tree, weights: Floats, dust: float) -> float:
    """Return the most mass on an artificial arc that its node cannot put down to rounding."""
    most = 0.0
    for node in range(len(weights)):
        flow = tree.flow[node]
        if tree.parent[node] == len(weights) and flow > _negligible(weights, node, dust):
            most = flow if flow > most else most
    return most


@formula
def _exhaust(tree: Tree, candidates: Candidates, budget: int) -> int:
    """Pivot on the best candidate of each small group of nodes, until a whole lap finds none."""
    others, costs, padded = candidates
    n, potential, n_nodes = tree.n_rows, tree.potential, len(costs)
    for node in range(n_nodes):
        for slot in range(WIDTH + 1):
            padded[node, slot] = costs[node, slot] + (
                tree.error[node] + tree.error[others[node, slot]]
            )
    # A prime stride mixes each group, even if the nodes come sorted.
    stride = 2_654_435_761 % n_nodes
    node = pivots = idle = 0
    while idle < n_nodes and pivots < budget:
        best, chosen, chosen_slot = 0.0, -1, 0
        for _ in range(_GROUP):
            node += stride
            node -= n_nodes if node >= n_nodes else 0
            at, sign, least = np.uint64(node), 1.0 if node < n else -1.0, np.inf
            for slot in range(WIDTH + 1):
                least = running_min(least, padded[at, slot] + sign * potential[others[at, slot]])
            least -= sign * potential[at]
            if least < best:
                best, chosen = least, node
        idle += _GROUP
        if chosen < 0:
            continue
        idle, sign, least = 0, 1.0 if chosen < n else -1.0, np.inf
        for slot in range(WIDTH + 1):
            value = padded[chosen, slot] + sign * potential[others[chosen, slot]]
            if value < least:
                least, chosen_slot = value, slot
        other = others[chosen, chosen_slot]
        tail, head = chosen if chosen < n else other, other if chosen < n else chosen
        if pivot(tree, tail, head, costs[chosen, chosen_slot]):
            pivots += 1
        else:
            padded[chosen, chosen_slot] = np.inf
    return pivots


@formula
def safe_scale(largest: float) -> float:
    """Return a power of two that leaves room for sums of many costs of this magnitude."""
    return 1.0 if largest < 1e284 else 2.0**-80
