"""Newton's method on the dual. It needs no stored plan, so it also serves point clouds."""

from divergia.transport.dual.newton import solve_dual
from divergia.transport.dual.scaling import MOST_SCALED
from divergia.transport.dual.transform import c_transform

__all__ = ["MOST_SCALED", "c_transform", "solve_dual"]
