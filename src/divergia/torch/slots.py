"""Keep a module's manifolds when torch replaces its parameters by plain ones.

`load_state_dict(assign=True)` and moves to or from the meta device do that, and an optimiser
would then take Euclidean steps in silence. So a module that is given a ManifoldParameter also gets
a record of where its manifolds belong.
"""

from functools import cache
from typing import Any
from weakref import WeakSet

from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from divergia.manifolds import Manifold
from divergia.torch import curvature

_RECORD = "_manifold_slots"
_records: WeakSet["_Slots"] = WeakSet()


class _Slots:
    """A module's table of parameters, and the class and manifold that belong at some names."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self.__setstate__({"parameters": parameters, "expected": {}})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.parameters: dict[str, Any] = state["parameters"]
        self.expected: dict[str, tuple[Any, Manifold]] = state["expected"]
        _records.add(self)

    def __call__(self, _: nn.Module, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """Before a load by assignment, put the manifolds on the tensors that will be assigned."""
        if metadata.get("assign_to_params_buffers"):
            for name, (kind, manifold) in self.expected.items():
                loaded = state.get(prefix + name)
                if isinstance(loaded, Tensor) and loaded.is_floating_point():
                    attributes = {"manifold": manifold}
                    state[prefix + name] = kind._restore(loaded.detach(), True, attributes)


@cache
def install_hook() -> None:
    """Start to follow the parameters that modules are given."""
    register_module_parameter_registration_hook(_note)


def _note(module: nn.Module, name: str, parameter: Any) -> None:
    if (old := module._parameters.get(name)) is not None:
        curvature.follow(old, parameter)
    record = vars(module).get(_RECORD)
    if isinstance(getattr(parameter, "manifold", None), Manifold):
        if record is None:
            record = vars(module)[_RECORD] = _Slots(module._parameters)
            hook: Any = module.register_load_state_dict_pre_hook
            hook(record)
        record.expected[name] = type(parameter), parameter.manifold
    elif record is not None:
        record.expected.pop(name, None)


def recover(stepped: list[Tensor]) -> None:
    """Give back the manifolds that a move has taken from any of these parameters."""
    for record in list(_records):
        for name, (kind, manifold) in record.expected.items():
            found: Any = record.parameters.get(name)
            if type(found) is nn.Parameter and any(found is one for one in stepped):
                if any(isinstance(number, nn.Parameter) for number in manifold._parameters()):
                    raise ValueError(
                        f"moving its module parted the parameter {name!r} from its manifold and "
                        "learned curvature; set it to a ManifoldParameter again, on a manifold "
                        "made from the module's present curvature"
                    )
                # In place, as torch turns lazy parameters into real ones: the caller holds it.
                found.__class__ = kind
                vars(found)["manifold"] = manifold
