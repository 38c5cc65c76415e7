"""Which tensors get Triton kernels, and that `accelerate` leaves a GPU's work to PyTorch."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn
from transformers.activations import QuickGELUActivation

import nonlin
import nonlin.torch
from nonlin.adapters.torch import cuda, devices
from tests.support.gpu import compiling
from tests.support.processes import run_python

GPU = torch.device("cuda", 0)


@pytest.fixture
def unforced(monkeypatch):
    monkeypatch.delenv("NONLIN_BACKEND", raising=False)
    yield
    cuda._obstacle.cache_clear()


def test_without_triton_cuda_tensors_take_the_portable_path(unforced, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert devices.kernels_for(GPU) is None
    monkeypatch.setenv("NONLIN_BACKEND", "triton")
    with pytest.raises(RuntimeError, match="Triton is not installed"):
        devices.kernels_for(GPU)


@compiling
def test_what_a_gpu_needs():
    from nonlin.backends.gpu import jit

    def kernels(capability=(9, 0), version="3.6.0", failure=None, forced=""):
        cuda._obstacle.cache_clear()
        with (
            mock.patch.dict("os.environ", NONLIN_BACKEND=forced),
            mock.patch.multiple(
                torch.cuda, device=mock.MagicMock(), get_device_capability=lambda _: capability
            ),
            mock.patch.multiple(jit, VERSION=version, start_driver=mock.Mock(side_effect=failure)),
        ):
            return devices.kernels_for(GPU)

    assert kernels() is kernels(version="3.10.0+git1234") is kernels(forced="generic") is cuda
    assert kernels(capability=(7, 5)) is kernels(version="3.5.1") is kernels(forced="portable") is None
    with pytest.warns(UserWarning, match="no C compiler"):
        assert kernels(failure=RuntimeError("no C compiler")) is None
    cuda._obstacle.cache_clear()


def test_forcing_triton_needs_a_gpu_or_the_interpreter_but_not_for_numpy():
    script = """
        import nonlin, torch
        print(nonlin.backend(), round(float(nonlin.mish([1.0])[0]), 6))
        try:
            nonlin.mish(torch.ones(3))
        except RuntimeError as error:
            print(error)
    """
    output = run_python(script, NONLIN_BACKEND="triton", TRITON_INTERPRET="0", CUDA_VISIBLE_DEVICES="")
    assert output.startswith("triton 0.865098\nNONLIN_BACKEND is 'triton', which cannot run on cpu")


@pytest.mark.parametrize("kind", [nn.Mish, nn.GELU, nn.PReLU, nn.GLU, QuickGELUActivation])
def test_an_accelerated_model_that_moves_to_a_gpu_runs_what_it_ran_before(kind):
    devices.LAUNCHES.clear()
    x, original = torch.linspace(-9, 9, 1_000_000, requires_grad=True), kind()
    model = nonlin.torch.accelerate(copy.deepcopy(original))
    with mock.patch.object(devices, "_planned", side_effect=LookupError):
        with mock.patch.object(torch.Tensor, "is_cpu", False, create=True):
            assert torch.equal(model(x), original(x))
        with pytest.raises(LookupError):
            model(x)
    assert (list(model.state_dict()), list(model.children())) == (list(original.state_dict()), [])


def test_accelerate_leaves_a_model_that_is_on_a_gpu():
    model, weight = nn.Sequential(nn.Mish()), mock.Mock(device=GPU, is_meta=False)
    with mock.patch.object(model, "parameters", lambda: [weight]):
        nonlin.torch.accelerate(model)
    assert vars(model[0]).keys() == vars(nn.Mish()).keys()
