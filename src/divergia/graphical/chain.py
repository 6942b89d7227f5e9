"""Chains, whose scores stay in two arrays, so that no query loops over the nodes in Python."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.threads import map_blocks
from divergia._core.validation import check_memory
from divergia.graphical.chain_kernels import sum_product
from divergia.graphical.decoding import best_paths
from divergia.graphical.energy_kernels import chain_deficits, chain_energies
from divergia.graphical.junction import ChainTree, JunctionTree
from divergia.graphical.models import Model, finite_span
from divergia.graphical.scores import COARSE_SCORE, Term


class Chain(Model):
    """A chain held as two arrays. It builds a junction tree only for what its kernels cannot do."""

    def __init__(self, unary: Floats, pairwise: Floats, max_entries: int) -> None:
        self.unary, self.pairwise = read_only(unary), read_only(pairwise)
        self.sizes, self.max_entries = [unary.shape[1]] * len(unary), max_entries

    @cached_property
    def terms(self) -> Sequence[Term]:
        return [Term((t,), table) for t, table in enumerate(self.unary)] + [
            Term((t, t + 1), table) for t, table in enumerate(self._moves)
        ]

    @cached_property
    def tree(self) -> JunctionTree:
        if (entries := self.sizes[0] + self._moves.size) > self.max_entries:
            raise ValueError(
                f"this query needs the chain's junction tree, whose {entries:,} table entries are "
                f"more than max_entries = {self.max_entries:,}; raise max_entries"
            )
        check_memory(32.0 * entries, "the junction tree", "shorten the chain")
        # Measured from the mode's, huge scores do not round the others away.
        unary = self.unary - np.take_along_axis(self.unary, self.mode[:, None], 1)
        return ChainTree(unary, self._moves - self._moves_along(self.mode))

    @cached_property
    def mode(self) -> Indices:
        path = best_paths(self.unary, self.pairwise)[0]
        if ((sizes := abs(self.pairwise)) > COARSE_SCORE).any(where=sizes < math.inf):
            taken = self._moves_along(path)
            if abs(taken).max(initial=0.0) > COARSE_SCORE:
                check_memory(8.0 * self._moves.size, "decoding", "shorten the chain")
                return best_paths(self.unary, self._moves - taken)[0]
        return path

    @cached_property
    def span(self) -> float:
        return len(self.unary) * (finite_span(self.unary) + finite_span(self.pairwise))

    def energy(self, states: Indices) -> Floats:
        out, cost = np.empty(len(states)), 2.0 * len(self.unary)
        map_blocks(chain_energies, len(out), cost, *self._arrays, read_only(states), out)
        return out

    def deficits(self, states: Indices) -> Floats:
        out, cost = np.empty(len(states)), 3.0 * len(self.unary)
        map_blocks(chain_deficits, len(out), cost, *self._arrays, self.mode, read_only(states), out)
        if (failed := np.isnan(out)).any():
            out[failed] = super().deficits(states[failed])
        return out

    def given(self, evidence: Mapping[int, int]) -> Model:
        # A remainder may need a matrix for each move, where the chain has one for all.
        if len(evidence) == len(self.sizes) or self._moves.size > self.max_entries:
            return super().given(evidence)
        return _Remainder(self, evidence, 1.0)

    def marginals(self, betas: Floats, weights: Floats) -> Floats:
        # The reference path moves only the log-sum, which is not wanted here.
        path = np.zeros(len(self.unary), np.intp)

        def work(start: int, stop: int) -> tuple[Floats, list[int]]:
            part = np.zeros(self.unary.shape)
            return part, [
                k
                for k in range(start, stop)
                if math.isnan(sum_product(*self._arrays, path, betas[k], weights[k], part))
            ]

        blocks = map_blocks(work, len(betas), self._pass_cost())
        total: Floats = sum((part for part, _ in blocks[1:]), blocks[0][0])
        if failed := [k for _, left in blocks for k in left]:
            total += super().marginals(betas[failed], weights[failed])
        return total

    def log_sums(self, betas: Floats) -> Floats:
        self.mode  # noqa: B018 (found once, before the threads ask for it)
        return super().log_sums(betas)

    @property
    def _arrays(self) -> tuple[Floats, Floats]:
        return self.unary, self.pairwise

    @property
    def _moves(self) -> Floats:
        steps, n = self.unary.shape
        return np.broadcast_to(self.pairwise, (steps - 1, n, n))

    def _moves_along(self, path: Indices) -> Floats:
        """Return the score of each move of a path, shaped to broadcast against `_moves`."""
        return self._moves[np.arange(len(path) - 1), path[:-1], path[1:]].reshape(-1, 1, 1)

    def _log_sum(self, beta: float) -> float:
        log_sum = sum_product(*self._arrays, self.mode, beta, 0.0, np.empty((0, 0)))
        return super()._log_sum(beta) if math.isnan(log_sum) else log_sum

    def _pass_cost(self) -> float:
        return self.unary.size * (4 + self.sizes[0] / 10) + 2.0 * self.pairwise.size


class _Remainder(Chain):
    """The free nodes of a chain, with their scores times `scale`.

    A move to or from a fixed node joins the free one's own scores, and a move of zeros spans
    each gap. `terms` shows neither, and lists the tables as `Model.given` slices them.
    """

    def __init__(self, whole: Chain, evidence: Mapping[int, int], scale: float) -> None:
        self._source = whole, evidence, scale
        states, moves, unary = np.full(len(whole.sizes), -1), whole._moves, whole.unary.copy()
        states[list(evidence)] = list(evidence.values())
        fixed, free = np.flatnonzero(states >= 0), np.flatnonzero(states < 0)
        leaving, entering = fixed[fixed < len(moves)], fixed[fixed > 0]
        unary[leaving + 1] += moves[leaving, states[leaving]]
        unary[entering - 1] += moves[entering - 1, :, states[entering]]
        # The fixed nodes add only a constant, which matters if it forbids.
        inner = leaving[states[leaving + 1] >= 0]
        constants = (
            whole.unary[fixed, states[fixed]],
            moves[inner, states[inner], states[inner + 1]],
        )
        if -math.inf in np.concatenate(constants):
            unary[free[0]] = -math.inf
        gaps, pairwise = np.diff(free) > 1, whole.pairwise
        if gaps.any() or len(pairwise) != 1:
            pairwise = moves[free[:-1]]
            pairwise[gaps] = 0.0
        super().__init__(scale * unary[free], scale * pairwise, whole.max_entries)

    @cached_property
    def terms(self) -> Sequence[Term]:
        whole, evidence, scale = self._source
        return Model.given(whole, evidence).scaled(scale).terms

    def scaled(self, scale: float) -> Model:
        whole, evidence, own = self._source
        return self if scale == 1 else _Remainder(whole, evidence, own * scale)
