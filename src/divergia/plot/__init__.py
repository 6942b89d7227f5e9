"""Figures, on Matplotlib. Each function draws on the axes or figure given, or opens a new one."""

from divergia.plot.colour import colour_transfer
from divergia.plot.transport import coupling, plan

__all__ = ["colour_transfer", "coupling", "plan"]
