"""Solves Burgers' equation with a small network, whose loss is on its own derivatives.

    u_t + u u_x = (0.01 / pi) u_xx,    u(0, x) = -sin(pi x),    u(t, -1) = u(t, 1) = 0

The problem is that of Raissi, Perdikaris and Karniadakis (2017). A shock forms at x = 0.
"""

import argparse
import functools
import itertools
import math
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

import nonlin

VISCOSITY = 0.01 / math.pi
WIDTHS, POINTS = (2, *[16] * 6, 1), 2048


def exact(t, x):
    """The Cole-Hopf integral, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    y = math.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t)[..., None] * nodes)
    heat = weights * np.exp(-np.cos(y) / (2 * math.pi * VISCOSITY))
    return -(np.sin(y) * heat).sum(-1) / heat.sum(-1)


def make_model(activation):
    pairs = ((nn.Linear(*pair), nonlin.torch.Module(activation)) for pair in itertools.pairwise(WIDTHS))
    model = nn.Sequential(*itertools.chain(*pairs))[:-1].double()
    for linear in model[::2]:
        nn.init.xavier_normal_(linear.weight)
        nn.init.zeros_(linear.bias)
    return model


def draw_points():
    """Rows of (t, x), which lie closer together near the shock."""
    t, x = torch.quasirandom.SobolEngine(2, scramble=True).draw(POINTS, dtype=torch.float64).T
    return torch.stack([t, torch.sinh(4 * (2 * x - 1)) / math.sinh(4)], 1)


def solution(points, n):
    """The network's value n is built in so that the first and the boundary values are exact."""
    t, x = points.T
    return t * (1 - x * x) * n[:, 0] - torch.sin(math.pi * x)


def loss_at(points, terms):
    """The mean square by which `solution` misses the equation. `terms` gives n, n_t, n_x and n_xx."""
    t, x = points[:, :1], points[:, 1:]
    gate, wave = 1 - x * x, torch.sin(math.pi * x)
    slope, g, g_x, g_xx = math.pi * torch.cos(math.pi * x), t * gate, -2 * t * x, -2 * t
    # The equation's terms are huge at the shock, and would drown out the rest.
    weight = 100 * (0.1 + x.abs()).clamp(max=1)

    def loss():
        n, n_t, n_x, n_xx = terms(points)
        u, u_t, u_x = g * n - wave, gate * n + g * n_t, g_x * n + g * n_x - slope
        u_xx = g_xx * n + 2 * g_x * n_x + g * n_xx + math.pi**2 * wave
        return ((u_t + u * u_x - VISCOSITY * u_xx) * weight).square().mean()

    return loss


def by_nested_autograd(model, points):
    n = model(points := points.detach().requires_grad_())
    (first,) = torch.autograd.grad(n.sum(), points, create_graph=True)
    (second,) = torch.autograd.grad(first[:, 1].sum(), points, create_graph=True)
    return n, first[:, :1], first[:, 1:], second[:, 1:]


def seconds_per_step(loss):
    def step():
        start = time.perf_counter()
        loss().backward()
        return time.perf_counter() - start

    return min(step() for _ in range(20))


def train(model, loss, seconds):
    """Adam and then L-BFGS, until the time is up. Returns how often the loss was evaluated."""
    end, evaluations = time.perf_counter() + seconds, 0

    def evaluate():
        nonlocal evaluations
        evaluations += 1
        model.zero_grad()
        (value := loss()).backward()
        return value

    adam = torch.optim.Adam(model.parameters(), 3e-3)
    options = {
        "history_size": 50,
        "tolerance_grad": 0,
        "tolerance_change": 0,
        "line_search_fn": "strong_wolfe",
    }
    lbfgs = torch.optim.LBFGS(model.parameters(), max_iter=100, **options)
    while time.perf_counter() < end:
        (adam if evaluations < 1000 else lbfgs).step(evaluate)
    return evaluations


def draw(t, x, found, wanted, title, path):
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    for own, values, name in zip(axes, (found, wanted), (title, "Exact"), strict=False):
        picture = own.pcolormesh(t, x, values, cmap="RdBu_r", vmin=-1, vmax=1)
        own.set(title=name, xlabel="t", ylabel="x")
    figure.colorbar(picture, ax=axes[1], label="u")
    for column in 25, 50, 100:
        axes[2].plot(x[:, 0], wanted[:, column], linewidth=3, alpha=0.5, label=f"exact, t = {t[0, column]:g}")
    axes[2].plot(x[:, 0], found[:, [25, 50, 100]], "k--", linewidth=0.8, label=["network", None, None])
    axes[2].set(title="Both", xlabel="x", ylabel="u")
    axes[2].legend(fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("activation", nargs="?", default="tanh", help="a name, such as tanh, mish or sine")
    parser.add_argument("--seconds", type=float, default=45, help="how long to train (default 45)")
    parser.add_argument("--output", type=Path, default=Path("build/burgers.png"), help="the picture")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    try:
        model, points = make_model(arguments.activation), draw_points()
        terms = nonlin.torch.network(model).derivatives((), (0,), (1,), (1, 1))
    except (TypeError, ValueError) as error:
        parser.error(str(error))

    # The comparison uses PyTorch's own activation module, if it has one of that name.
    native = {name.lower(): kind for name, kind in vars(nn).items()}.get(arguments.activation.lower())
    plain = nn.Sequential(*(native() if native and index % 2 else own for index, own in enumerate(model)))
    loss = loss_at(points, terms)
    ours, theirs = map(
        seconds_per_step, (loss, loss_at(points, functools.partial(by_nested_autograd, plain)))
    )
    evaluations = train(model, loss, arguments.seconds)

    t, x = np.meshgrid(np.linspace(0, 1, 101), np.linspace(-1, 1, 256))
    grid, wanted = torch.tensor(np.stack([t.ravel(), x.ravel()], 1)), exact(t, x)
    found = solution(grid, model(grid)).detach().numpy().reshape(t.shape)
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    print(f"Relative L2 error: {error:.1e}, after {evaluations:,} evaluations in {arguments.seconds:g} s")
    print(f"One evaluation: {ours * 1e3:.1f} ms, and {theirs * 1e3:.1f} ms by nested autograd")
    longer = arguments.seconds + evaluations * (theirs - ours)
    print(f"So the same training would take about {longer:.0f} s that way")
    draw(t, x, found, wanted, f"Network with {arguments.activation}: error {error:.1e}", arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
