"""The primal-dual method: slower per step than the dual one, but at home with any stored cost."""

from divergia.transport.primal_dual.newton import HEAVIEST, solve_primal_dual

__all__ = ["HEAVIEST", "solve_primal_dual"]
