"""Layers for points of a stereographic space. All their parameters are plain ones."""

import math

import torch
from torch import Tensor, nn

from divergia._core.arrays import namespace
from divergia._core.validation import as_count, check_memory
from divergia.manifolds import Stereographic
from divergia.manifolds.calls import alike
from divergia.manifolds.elementary import atan_ratio, cos_root, sin_ratio
from divergia.manifolds.tracking import anywhere

# Nearer to 0, the closed form's derivative in the curvature cancels.
_CLEARLY_HYPERBOLIC = -0.1


class _CurvedLayer(nn.Module):
    def __init__(self, in_features: int, n_outputs: int, kappa: float | Tensor, bias: bool) -> None:
        super().__init__()
        self.in_features = Stereographic(in_features, kappa).dim
        # As an attribute, a curvature that is a parameter is trained, saved and copied.
        self.kappa = kappa
        job = f"a layer of {n_outputs:,} x {in_features:,} weights"
        if torch.get_default_device().type == "cpu":
            check_memory(4 * n_outputs * in_features, job, "use fewer features")
        bound = 1 / math.sqrt(in_features)
        self.weight = nn.Parameter(torch.empty(n_outputs, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(n_outputs)) if bias else None

    @property
    def manifold(self) -> Stereographic:
        """The space of the inputs. Its `exp0` makes points of ordinary features."""
        return Stereographic(self.in_features, self.kappa)

    def extra_repr(self) -> str:
        return f"{self.manifold!r}, {len(self.weight)} outputs"


class MobiusLinear(_CurvedLayer):
    """Map x to exp_0(W log_0 x) (+) exp_0(b), which at kappa = 0 is W x + b.

    Parameters
    ----------
    in_features, out_features : int
    kappa : float or Parameter
        The curvature of both spaces. Layers given one Parameter share it.
    bias : bool

    References
    ----------
    Ganea, Becigneul and Hofmann, Hyperbolic neural networks, 2018.
    """

    def __init__(
        self, in_features: int, out_features: int, kappa: float | Tensor = -1.0, bias: bool = True
    ) -> None:
        super().__init__(in_features, as_count(out_features, "out_features"), kappa, bias)
        self.out_features = out_features

    def forward(self, x: Tensor) -> Tensor:
        image: Tensor = self.manifold.mobius_matvec(self.weight, x)
        if self.bias is not None:
            space = Stereographic(self.out_features, self.kappa)
            image = space.mobius_add(image, space.exp0(self.bias.to(image.dtype)))
        return image


class HyperbolicClassifier(_CurvedLayer):
    """Return logits: for each class, |w| times the signed distance from x to a hyperplane.

    The hyperplane crosses the axis w at a right angle, at the signed distance -b from the origin.
    At kappa = 0 this is logistic regression, with logits 2 <w, x> + |w| b.

    Parameters
    ----------
    in_features, n_classes : int
    kappa : float or Parameter

    References
    ----------
    Shimizu, Mukuta and Harada, Hyperbolic neural networks++, 2021.
    """

    bias: nn.Parameter

    def __init__(self, in_features: int, n_classes: int, kappa: float | Tensor = -1.0) -> None:
        super().__init__(in_features, as_count(n_classes, "n_classes"), kappa, True)
        self.n_classes = n_classes

    def forward(self, x: Tensor) -> Tensor:
        space = self.manifold
        x = space._as_array(x, "x")
        x = alike([x], like=[x], beside=(self.weight,))[0]
        xp, stretch = namespace(x), space.conformal_factor(x)[..., None]
        kappa = torch.as_tensor(self.kappa, dtype=x.dtype, device=x.device).reshape(())
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        length, angle = weight.norm(dim=1), kappa * bias**2
        along = x @ (weight.T * (cos_root(xp, angle) / torch.where(length > 0, length, 1.0)))
        sine = stretch * along + (stretch - 1) * (bias * sin_ratio(xp, angle))
        if not anywhere(kappa > _CLEARLY_HYPERBOLIC):
            root = (-kappa).sqrt()
            return torch.mul(torch.asinh(root * sine), length / root)
        # Only on a sphere can the squared cosine reach 0, at the hyperplane's poles.
        cosine2 = (1 - kappa * sine**2).clamp(min=torch.finfo(x.dtype).eps)
        tangent = sine / cosine2.sqrt()
        logits: Tensor = length * tangent * atan_ratio(xp, kappa * tangent**2, 1 / cosine2)
        return logits
