# `make stubs` writes this file from the registry.

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from nonlin.function import Activation

class ACON(nn.Module):
    """ACON-C: (p1 - p2) * x * sigmoid(beta * (p1 - p2) * x) + p2 * x."""
    def __init__(
        self,
        p1: float | Tensor = 1.0,
        p2: float | Tensor = 0.0,
        beta: float | Tensor = 1.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class CELU(nn.CELU):
    """Continuously differentiable ELU: x if x > 0, else alpha * (exp(x / alpha) - 1)."""
    def __init__(self, alpha: float | Tensor = 1.0, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class CReLU(nn.Module):
    """Concatenated ReLU: relu(x) and then relu(-x) along an axis, which doubles in length."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class ClippedGELU(nn.Module):
    """clip(gelu(x), min, max)."""
    def __init__(
        self,
        min: float | Tensor = -10.0,
        max: float | Tensor = 10.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class ELU(nn.ELU):
    """Exponential linear unit: x if x > 0, else alpha * (exp(x) - 1)."""
    def __init__(self, alpha: float | Tensor = 1.0, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Entmax15(nn.Module):
    """1.5-entmax: max(x_i / 2 - t, 0)^2 along an axis, with t such that the row sums to 1."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Exponential(nn.Module):
    """exp(x)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class GEGLU(nn.Module):
    """GEGLU: gelu of the first half of the axis, times the second."""
    def __init__(
        self,
        approximate: str = "none",
        dim: int | None = -1,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class GELU(nn.GELU):
    """Gaussian error linear unit: x * Phi(x), Phi being the standard normal CDF."""
    def __init__(self, approximate: str = "none") -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class GELUTanh(nn.Module):
    """GELU's tanh form: x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class GLU(nn.GLU):
    """Gated linear unit: the first half of the axis times the sigmoid of the second."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Gaussian(nn.Module):
    """The Gaussian bump: exp(-(x / sigma)^2 / 2)."""
    def __init__(
        self,
        sigma: float | Tensor = 1.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class GeneralReLU(nn.Module):
    """Keras's ReLU: clip(x, 0, max_value) if x > threshold, else negative_slope * (x - threshold)."""
    def __init__(
        self,
        negative_slope: float | Tensor = 0.0,
        max_value: float | Tensor | None = None,
        threshold: float | Tensor = 0.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class GoLU(nn.Module):
    """Gompertz linear unit: x * exp(-exp(-x))."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class GumbelSoftmax(nn.Module):
    """softmax((x + g) / tau), g being standard Gumbel noise."""
    def __init__(
        self,
        tau: float | Tensor = 1.0,
        hard: bool = False,
        dim: int | None = -1,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class HardMish(nn.Module):
    """Hard Mish: x * clip(x + 2, 0, 2) / 2."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Hardmax(nn.Module):
    """1 at the largest entry along an axis, and 0 elsewhere."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Hardshrink(nn.Hardshrink):
    """Hard thresholding: x if |x| > lambd, else 0."""
    def __init__(self, lambd: float | Tensor = 0.5) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Hardsigmoid(nn.Hardsigmoid):
    """clip(slope * x + offset, 0, 1)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Hardswish(nn.Hardswish):
    """Hard Swish: x * clip(x / 6 + 1/2, 0, 1)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Hardtanh(nn.Hardtanh):
    """clip(x, min_val, max_val)."""
    def __init__(
        self,
        min_val: float | Tensor = -1.0,
        max_val: float | Tensor = 1.0,
        inplace: bool = False,
        min_value: float | Tensor | None = None,
        max_value: float | Tensor | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Identity(nn.Identity):
    """The input itself: f(x) = x."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class JumpReLU(nn.Module):
    """JumpReLU: x if x > threshold, else 0."""
    def __init__(
        self,
        threshold: float | Tensor = 0.001,
        bandwidth: float | Tensor = 0.001,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Laplace(nn.Module):
    """Phi((x - mu) / sigma), Phi being the standard normal CDF."""
    def __init__(
        self,
        mu: float | Tensor = 0.707107,
        sigma: float | Tensor = 0.282095,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class LeakyReLU(nn.LeakyReLU):
    """Leaky ReLU: x if x > 0, else negative_slope * x."""
    def __init__(self, negative_slope: float | Tensor = 0.01, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class LiSHT(nn.Module):
    """Linearly scaled hyperbolic tangent: x * tanh(x)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class LogCosh(nn.Module):
    """log(cosh(x))."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class LogSigmoid(nn.LogSigmoid):
    """log(sigmoid(x)), which is -log(1 + exp(-x))."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class LogSoftmax(nn.LogSoftmax):
    """x_i - log(sum_j exp(x_j)) along an axis."""
    def __init__(self, dim: int | None = None) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class LogSumExp(nn.Module):
    """log(sum_j exp(x_j)) along an axis, which the result lacks."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Maxout(nn.Module):
    """Maxout: the largest of each group of neighbours along an axis."""
    def __init__(self, pieces: float | Tensor = 2, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Mish(nn.Mish):
    """Mish: x * tanh(softplus(x))."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class PReLU(nn.PReLU):
    """Parametric ReLU: x if x > 0, else weight * x."""
    def __init__(
        self, num_parameters: int = 1, init: float | Tensor = 0.25, device: Any = None, dtype: Any = None
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class PolyNorm(nn.Module):
    """PolyNorm: w0 * N(x^3) + w1 * N(x^2) + w2 * N(x) + bias, with N(u) = u / sqrt(mean(u^2) + eps)."""
    def __init__(
        self,
        weight: Sequence[float] | Tensor = (0.3333333333333333, 0.3333333333333333, 0.3333333333333333),
        bias: float | Tensor = 0.0,
        eps: float | Tensor = 1e-06,
        dim: int | None = -1,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class QuickGELU(nn.Module):
    """GELU's sigmoid form: x * sigmoid(1.702 * x)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class RReLU(nn.RReLU):
    """Randomised leaky ReLU: each element's slope is drawn from U(lower, upper) in training."""
    def __init__(
        self, lower: float | Tensor = 0.125, upper: float | Tensor = 0.3333333333333333, inplace: bool = False
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Rational(nn.Module):
    """Safe Padé unit: P / (1 + abs(Q)), with P = sum(a * x^k for k, a in enumerate(numerator)) and"""
    def __init__(
        self,
        numerator: Sequence[float] | Tensor = (
            0.033558157,
            0.50500592,
            1.6534697,
            2.0100502,
            0.93191956,
            0.15242646,
        ),
        denominator: Sequence[float] | Tensor = (4.8128319e-05, 3.9802479, 1.5837588e-05, 0.30183383),
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class ReGLU(nn.Module):
    """ReGLU: relu of the first half of the axis, times the second."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class ReLU(nn.ReLU):
    """Rectified linear unit: max(x, 0)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class ReLU6(nn.ReLU6):
    """ReLU capped at 6: clip(x, 0, 6)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class SELU(nn.SELU):
    """Scaled ELU: s * elu(x, a), with s = 1.0507009873554805 and a = 1.6732632423543772."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class ScaledTanh(nn.Module):
    """alpha * tanh(beta * x)."""
    def __init__(
        self,
        alpha: float | Tensor,
        beta: float | Tensor,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Shrink(nn.Module):
    """x - sign(x) * bias if |x| > lambd, else 0."""
    def __init__(
        self,
        lambd: float | Tensor = 0.5,
        bias: float | Tensor = 0.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class SiLU(nn.SiLU):
    """Sigmoid linear unit: x * sigmoid(x)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Sigmoid(nn.Sigmoid):
    """The logistic function: 1 / (1 + exp(-x))."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Sine(nn.Module):
    """SIREN's sine: sin(w0 * x)."""
    def __init__(
        self,
        w0: float | Tensor = 30.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Snake(nn.Module):
    """Snake: x + sin(alpha * x)^2 / alpha, and x at alpha = 0."""
    def __init__(
        self,
        alpha: float | Tensor = 1.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Softmax(nn.Softmax):
    """Softmax: exp(x_i) / sum_j exp(x_j) along an axis."""
    def __init__(self, dim: int | None = None) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Softmax2d(nn.Softmax2d):
    """Softmax: exp(x_i) / sum_j exp(x_j) along an axis."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Softmin(nn.Softmin):
    """softmax(-x)."""
    def __init__(self, dim: int | None = None) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Softpick(nn.Module):
    """max(exp(x_i) - 1, 0) / (sum_j |exp(x_j) - 1| + eps * exp(max_j x_j)) along an axis."""
    def __init__(
        self,
        eps: float | Tensor = 1e-08,
        dim: int | None = -1,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Softplus(nn.Softplus):
    """Softplus: log(1 + exp(beta * x)) / beta."""
    def __init__(self, beta: float | Tensor = 1.0, threshold: float | Tensor = 20.0) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Softshrink(nn.Softshrink):
    """Soft thresholding: sign(x) * max(|x| - lambd, 0)."""
    def __init__(self, lambd: float | Tensor = 0.5) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Softsign(nn.Softsign):
    """x / (1 + |x|)."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class SparsePlus(nn.Module):
    """0 if x <= -1, x if x >= 1, else (x + 1)^2 / 4."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class SparseSigmoid(nn.Module):
    """clip((x + 1) / 2, 0, 1)."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Sparsemax(nn.Module):
    """max(x_i - t, 0) along an axis, with t such that the row sums to 1."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class SqrtSoftplus(nn.Module):
    """sqrt(softplus(x))."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class SquaredReLU(nn.Module):
    """max(x, 0)^2."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Squareplus(nn.Module):
    """Squareplus: (x + sqrt(x^2 + b)) / 2."""
    def __init__(
        self,
        b: float | Tensor = 4.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Squash(nn.Module):
    """x * n / (1 + n^2), n being the Euclidean length of x along an axis."""
    def __init__(self, dim: int | None = -1) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class StarReLU(nn.Module):
    """StarReLU: scale * max(x, 0)^2 + bias."""
    def __init__(
        self,
        scale: float | Tensor = 0.8944,
        bias: float | Tensor = -0.4472,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Step(nn.Module):
    """The unit step: 1 if x >= threshold, else 0."""
    def __init__(
        self,
        threshold: float | Tensor = 0.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class SwiGLU(nn.Module):
    """SwiGLU: swish of the first half of the axis, times the second."""
    def __init__(
        self,
        beta: float | Tensor = 1.0,
        dim: int | None = -1,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Swish(nn.Module):
    """Swish: x * sigmoid(beta * x)."""
    def __init__(
        self,
        beta: float | Tensor = 1.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class Tanh(nn.Tanh):
    """The hyperbolic tangent: (exp(x) - exp(-x)) / (exp(x) + exp(-x))."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Tanhshrink(nn.Tanhshrink):
    """x - tanh(x)."""
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class TeLU(nn.Module):
    """Hyperbolic tangent exponential linear unit: x * tanh(exp(x))."""
    def __init__(self, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class Threshold(nn.Threshold):
    """x if x > threshold, else value."""
    def __init__(self, threshold: float | Tensor, value: float | Tensor, inplace: bool = False) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...

class ThresholdedReLU(nn.Module):
    """x if x > threshold, else 0."""
    def __init__(
        self,
        threshold: float | Tensor = 1.0,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...

class XIELU(nn.Module):
    """xIELU: alpha_p * x^2 + beta * x if x > 0, else alpha_n * (exp(x) - 1 - x) + beta * x."""
    def __init__(
        self,
        alpha_p: float | Tensor = 0.8,
        alpha_n: float | Tensor = 0.8,
        beta: float | Tensor = 0.5,
        inplace: bool = False,
        *,
        learn: Iterable[str] | str | bool = (),
        channels: int | None = None,
        dim: int | None = None,
    ) -> None: ...
    def forward(self, input: Tensor) -> Tensor: ...
    def to_activation(self, channel: int | None = None) -> Activation: ...
