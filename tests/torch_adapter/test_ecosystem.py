"""An accelerated language model, beside the tools that its users have."""

import copy

import pytest
import torch
import torch.distributed as dist
import transformers
from torch.testing import assert_close

import nonlin.torch as nt

from .references import calls_made

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"),
    pytest.mark.usefixtures("any_size"),
]

TOKENS = torch.arange(14).reshape(2, 7)


@pytest.fixture(params=["gpt2", "llama"])
def pair(request):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        request.param, **sizes, intermediate_size=24, initializer_range=0.3, bos_token_id=0, eos_token_id=None
    )
    model = transformers.AutoModelForCausalLM.from_config(config).double()
    return nt.accelerate(copy.deepcopy(model)), model


def trained(model):
    """The weights after two steps, with dropout."""
    torch.manual_seed(0)
    optimiser = torch.optim.SGD(model.train().parameters(), 0.1)
    for _ in range(2):
        optimiser.zero_grad()
        model(input_ids=TOKENS).logits.square().mean().backward()
        optimiser.step()
    return [getattr(a, "full_tensor", a.detach)() for a in model.parameters()]


def close(ours, theirs):
    assert_close(ours, theirs, rtol=1e-5, atol=1e-6)  # Llama normalises in float32.


def test_generate_and_save_pretrained(pair, tmp_path):
    fast, model = (m.eval() for m in pair)
    assert_close(*(m.generate(TOKENS[:1], max_new_tokens=5, do_sample=False) for m in pair))
    fast.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(pair, reentrant):
    for model in pair:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    close(*map(trained, pair))


@pytest.mark.parametrize("accelerated_again", [False, True])
def test_lora(pair, accelerated_again):
    import peft

    def adapted(model):
        torch.manual_seed(0)
        return peft.get_peft_model(
            model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        )

    fast, model = map(adapted, pair)
    if accelerated_again:
        nt.accelerate(fast)
    assert 1 in calls_made(fast, TOKENS)
    close(trained(fast), trained(model))
    merged = [m.merge_and_unload().eval() for m in (fast, model)]
    close(*(m(TOKENS).logits for m in merged))
    assert 1 in calls_made(merged[0], TOKENS)


@pytest.fixture
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (1,))
    for module in model.modules():
        if type(module).__name__.endswith(("Block", "DecoderLayer")):
            fully_shard(module, mesh=mesh)
    return fully_shard(model, mesh=mesh)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("wrap", [torch.nn.parallel.DistributedDataParallel, sharded])
def test_distributed_training(pair, wrap):
    fast, model = pair
    close(trained(wrapped := wrap(fast)), trained(model))
    assert 1 in calls_made(wrapped, TOKENS)
