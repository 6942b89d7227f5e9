"""Compare, average and transport distributions under any divergence.

The public names are those of __init__.pyi. Each loads on first use, so this import is quick.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import must neither need PyTorch nor shadow it.
__all__ = [name for name in _names if name != "torch"]
