"""Weights that share memory still do in a Network's copy."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

from nonlin import Network

COPIERS = pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a, 4)), lambda a: pickle.loads(pickle.dumps(a, 5))],
    ids=["deepcopy", "protocol 4", "protocol 5"],
)


@COPIERS
@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "cut",
    [lambda a: a[:3], np.asfortranarray, lambda a: a[::-2, 3:0:-1], lambda a: a[1:, ::2]],
    ids=["rows", "by column", "reversed", "strided"],
)
def test_tied_arrays_stay_tied(cut, dtype, copied):
    def tied(w):
        return Network([(w, w[:, 0], "tanh"), (w.T, None, None), (w[1:], np.ones(len(w) - 1), None)])

    original = tied(w := cut(np.arange(20).reshape(5, 4).astype(dtype)))
    net, before = copied(original), w.copy()
    net.layers[0].weight[...] *= 2
    np.testing.assert_array_equal(w, before)
    for found, wanted in zip(net.layers, tied(2 * before).layers, strict=True):
        np.testing.assert_array_equal(found.weight, wanted.weight)
        np.testing.assert_array_equal(found.bias, wanted.bias)
    assert np.shares_memory(copy.copy(original).layers[1].weight, w)


@COPIERS
def test_an_array_that_is_copied_with_the_network_is_still_its_weight(copied):
    w = np.ones((2, 3))
    w, net = copied((w, Network([(w.T, None, None), (w, None, None)])))
    w += 1
    assert net(np.ones(2)).tolist() == [24, 24]


@COPIERS
def test_tied_tensors_stay_tied_for_autograd_too(copied):
    import torch

    w = torch.nn.Parameter(torch.ones(2, 3))
    w, net = copied((w, Network([(w.T, None, None), (w, w.detach()[:, 1], None)])))
    w.detach().add_(1)
    (y := net(torch.ones(2))).sum().backward()
    assert (y.tolist(), w.grad.unique().tolist()) == ([26, 26], [8])
