"""The functions whose parameters are learned, as people write them in PyTorch."""

import torch

import nonlin

BANDWIDTH = 0.001


def rational(x, a, b):
    top, inner = a[5], b[3]
    for k in range(4, -1, -1):
        top = top * x + a[k]
    for k in range(2, -1, -1):
        inner = inner * x + b[k]
    return top / (1 + (inner * x).abs())


def poly_norm(x, weight, bias):
    def normed(u):
        return u * torch.rsqrt(u.square().mean(-1, keepdim=True) + 1e-6)

    return weight[0] * normed(x**3) + weight[1] * normed(x**2) + weight[2] * normed(x) + bias


def jump_relu(x, threshold):
    """Without an autograd.Function, which torch.compile would run several times slower."""
    fixed = threshold.detach()
    pseudo = torch.where((x.detach() - fixed).abs() < BANDWIDTH / 2, -fixed / BANDWIDTH, 0)
    return torch.where(x > fixed, x, 0) + pseudo * (threshold - fixed)


# For each: nonlin's, PyTorch's, and the shapes of the parameters for rows of 1,000.
LEARNABLE = {
    "rational": (lambda x, a, b: nonlin.rational(x, numerator=a, denominator=b), rational, [(6,), (4,)]),
    "poly_norm": (lambda x, w, b: nonlin.poly_norm(x, weight=w, bias=b), poly_norm, [(3,), (1,)]),
    "jump_relu": (lambda x, t: nonlin.jump_relu(x, threshold=t, bandwidth=BANDWIDTH), jump_relu, [(1000,)]),
}
