"""What every divergence is: a checked call, an unchecked one, and a pairwise matrix."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from divergia._core.arrays import (
    Array,
    Floats,
    Namespace,
    answer_dtype,
    is_chunked,
    is_tensor,
    namespace,
)
from divergia.divergences.domains import REAL, Domain
from divergia.divergences.kernels import common_shape, sum_term
from divergia.divergences.pairs import CHUNK_ENTRIES, KERNEL_ENTRIES, Pairs, in_runs
from divergia.divergences.screening import Factorization, ScreenedPairs, too_close
from divergia.divergences.terms import Term

# A scalar tensor, and a mask of pairs.
Surrogate = tuple[Array, Array]


class Divergence(ABC):
    """A function D(p : q) >= 0 that vanishes only at p = q.

    The last axis holds the vector (the last two the matrix), and leading axes broadcast.
    Tensors give a differentiable tensor, and Dask arrays a lazy Dask array. A subclass needs
    only `evaluate`.

    Calls, `prepare` and `pairwise` check their input. Drivers call `validate` once instead,
    and then the unchecked methods, which take float64 arrays or float64 tensors.
    """

    @property
    def domain(self) -> Domain:
        """The set in which both arguments lie."""
        return REAL

    @property
    def symmetric(self) -> bool:
        """Whether D(p : q) = D(q : p)."""
        return False

    @abstractmethod
    def evaluate(self, p: Array, q: Array) -> Array:
        """Return D(p : q), unchecked."""

    def __call__(self, p: Array, q: Array) -> Array:
        if is_chunked(p) or is_chunked(q):
            from divergia.divergences.chunked import lazy_values

            return lazy_values(self, p, q)
        first, second = self._validate_both(p, q, "p", "q")
        self._check_stacks(first, second)
        values = self.evaluate(first, second)
        return namespace(first).astype(values, answer_dtype(p, q), copy=False)[()]

    def validate(self, points: Array, name: str) -> Array:
        """Return `points` in float64, or raise a ValueError that names one outside the domain."""
        return self.domain.validate(points, name)

    def prepare(self, X: Array, Y: Array | None = None) -> Pairs:
        """Check two NumPy point sets, and get ready to give any block of their pairwise matrix.

        Examples
        --------
        >>> from divergia.divergences import SquaredEuclidean
        >>> SquaredEuclidean().prepare([[0], [1], [3]]).rows(1, 3)
        array([[1., 0., 4.],
               [9., 4., 0.]])
        """
        if is_tensor(X) or is_tensor(Y):
            raise ValueError("prepare takes NumPy arrays; pairwise takes tensors too")
        return self.pairs(*self._validate_sets(X, Y))

    def pairwise(self, X: Array, Y: Array | None = None) -> Array:
        """Return the matrix [i, j] = D(X[i] : Y[j]), as the function `pairwise` does."""
        if is_chunked(X) or is_chunked(Y):
            from divergia.divergences.chunked import lazy_matrix

            return lazy_matrix(self, X, Y)
        return self.matrix(*self._validate_sets(X, Y), answer_dtype(X, Y))

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        """Do the work of `prepare`, unchecked."""
        with np.errstate(all="ignore"):
            factorization = self.factorize(X, Y) if len(X) and len(Y) else None
        if factorization is None:
            return Pairs(self.evaluate, X, Y)
        return ScreenedPairs(self.evaluate, X, Y, factorization, self.pairs)

    def matrix(self, X: Array, Y: Array, dtype: Any = np.float64) -> Array:
        """Do the work of `pairwise`, unchecked."""
        if is_tensor(X):
            from divergia.divergences.autograd import differentiable_matrix

            return differentiable_matrix(self, X, Y).to(dtype)
        return self.pairs(X, Y).matrix(mirror=X is Y and self.symmetric, dtype=dtype)

    def factorize(self, X: Array, Y: Array) -> Factorization | None:
        """Write the pairwise matrix of two non-empty sets as a product, if it is one. Unchecked."""
        return None

    def _factorize_both_ways(self, X: Array, Y: Array) -> Factorization | None:
        """Factorize D(X[i] : Y[j]) + D(Y[j] : X[i])."""
        there = self.factorize(X, Y)
        back = there if X is Y or there is None else self.factorize(Y, X)
        if there is None or back is None:
            return None
        noise = max(there.noise, back.noise)
        return Factorization(there.left.join(back.right), there.right.join(back.left), noise)

    def _pairwise_surrogate(
        self, X: Array, Y: Array, values: Array, weights: Array
    ) -> Surrogate | None:
        """Help autograd with sum(weights * values), where `values` is the pairwise matrix.

        Return a cheap scalar whose gradient is that of the sum over most pairs, and a mask of
        the pairs left out, which autograd then takes one by one. None leaves them all out.
        """
        factorization = self.factorize(X, Y)
        if factorization is None:
            return None
        left, right, _ = factorization
        if not all(part.isfinite().all() for side in (left, right) for part in side[:2]):
            return None
        left_out = too_close(values, left.sizes, right.sizes)
        kept = weights.masked_fill(left_out, 0.0)
        offsets = kept.sum(1) @ left.offsets + kept.sum(0) @ right.offsets
        return offsets - (left.vectors * (kept @ right.vectors)).sum(), left_out

    def _validate_both(self, p: Array, q: Array, p_name: str, q_name: str) -> tuple[Array, Array]:
        """Validate two arguments. If either is a tensor, both become so."""
        first = self.validate(p, p_name)
        second = first if q is p else self.validate(q, q_name)
        if is_tensor(first) and not is_tensor(second):
            second = first.new_tensor(second.copy())
        if is_tensor(second) and not is_tensor(first):
            first = second.new_tensor(first.copy())
        return first, second

    def _validate_sets(self, X: Array, Y: Array | None) -> tuple[Array, Array]:
        sets = self._validate_both(X, X if Y is None else Y, "X", "Y")
        self._check_sets(*sets)
        return sets

    def _check_match(self, p: Array, q: Array, p_name: str, q_name: str) -> None:
        shapes = [tuple(points.shape[-self.domain.ndim :]) for points in (p, q)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"points of {p_name} have shape {shapes[0]}, but those of {q_name} have {shapes[1]}"
            )

    def _check_stacks(self, p: Array, q: Array) -> None:
        self._check_match(p, q, "p", "q")
        try:
            common_shape(p, q)
        except ValueError:
            raise ValueError(
                f"the shapes of p and q, {tuple(p.shape)} and {tuple(q.shape)}, do not "
                "broadcast; use pairwise to compare every point with every other"
            ) from None

    def _check_sets(self, X: Array, Y: Array) -> None:
        self._check_match(X, Y, "X", "Y")
        for name, points in (("X", X), ("Y", Y)):
            if points.ndim != self.domain.ndim + 1:
                raise ValueError(
                    f"{name} must have {self.domain.ndim + 1} axes, the first for its points, but "
                    f"its shape is {tuple(points.shape)}; for a single point pass {name}[None]"
                )


class ClosedForm(Divergence):
    """A divergence given by a stable formula for its value, and another for its gradients.

    Autograd uses the second, since tracing the first is slow, and wrong at zeros.
    """

    # How many entries `_values` is given at a time, so that its temporaries stay in the cache.
    _entries_at_once = CHUNK_ENTRIES

    @abstractmethod
    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        """Return D(p : q) for stacks of points that broadcast."""

    @abstractmethod
    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        """Return the gradients in p and in q, for stacks of points of the same shape."""

    def gradients(self, p: Array, q: Array) -> tuple[Array, Array]:
        """Return the gradients of D(p : q) in p and in q, unchecked. They are 0 at p = q."""
        xp = namespace(p)
        with np.errstate(all="ignore"):
            return self._gradients(xp, *xp.broadcast_arrays(p, q))

    def evaluate(self, p: Array, q: Array) -> Array:
        if is_tensor(p):
            from divergia.divergences.autograd import differentiable_values

            return differentiable_values(self, p, q)
        return in_runs(self._numpy_values, p, q, self.domain.ndim, self._entries_at_once)

    def _numpy_values(self, p: Floats, q: Floats) -> Array:
        # Infinity is an answer, and the branch that `where` discards may be undefined.
        with np.errstate(all="ignore"):
            return self._values(np, p, q)


class Separable(ClosedForm):
    """A sum over coordinates of one term, which a kernel of any driver can take and inline."""

    _entries_at_once = KERNEL_ENTRIES

    @property
    @abstractmethod
    def term(self) -> Term:
        """One coordinate's share. In a kernel, call `term_value(term, scalar, p, q)`."""

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        return sum_term(self.term, p, q)
