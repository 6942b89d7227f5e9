"""Unregularised transport: vertex plans, with potentials that certify them. Input is trusted."""

from divergia.transport.exact.batch import solve_batch
from divergia.transport.exact.driver import solve_blocks, solve_dense
from divergia.transport.exact.line import solve_sorted
from divergia.transport.exact.vertex import Vertex, Vertices

__all__ = ["Vertex", "Vertices", "solve_batch", "solve_blocks", "solve_dense", "solve_sorted"]
