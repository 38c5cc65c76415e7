"""Whole PyTorch models after `accelerate`, against the same models eager, compiled and in ONNX Runtime.

`--only` takes a model's key, or "eager" to leave out the two peers that take minutes to prepare.
"""

import copy
import itertools
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import nonlin

from .. import peers
from ..contest import Entry, compete
from ..markdown import figure, table
from ..results import NONLIN, grouped
from .pytorch import EAGER, thread_counts, threads

TITLE = "Whole PyTorch models"
COMPILED, INFERENCE, TRAINING, GENERATION = "torch.compile", "inference", "training step", "generation"
NESTED, REINFORCEMENT = "second derivatives", "whole loop"
NEW_TOKENS = 16


class Model(NamedTuple):
    key: str
    label: str
    make: Callable  # Gives the module.
    inputs: dict
    tasks: tuple[str, ...] = (INFERENCE, TRAINING)
    dtype: str = "float32"


def sequential(torch, *widths, activation="SiLU"):
    pairs = ((torch.nn.Linear(*pair), getattr(torch.nn, activation)()) for pair in itertools.pairwise(widths))
    return torch.nn.Sequential(*itertools.chain(*pairs))[:-1]


def mish_network(torch):
    nn = torch.nn
    blocks = (
        (nn.Conv2d(width, 32, 3, padding=1), nn.BatchNorm2d(32), nn.Mish(inplace=True))
        for width in (3, 32, 32, 32)
    )
    return nn.Sequential(*itertools.chain(*blocks))


def calibrated(torch, model):
    """With batch statistics from one batch. Without any, the values dwindle to slow, subnormal numbers."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def ppo():
    """The policy of stable-baselines3's PPO on CartPole, with the learner attached."""
    from stable_baselines3 import PPO

    learner = PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0, device="cpu")
    learner.policy.learner = learner
    return learner.policy


def models(torch):
    import transformers as hub

    hub.logging.set_verbosity_error()
    hub.logging.disable_progress_bar()

    def pretrained(name, kind=hub.AutoModel, dtype="float32"):
        return partial(kind.from_pretrained, name, dtype=getattr(torch, dtype))

    def tokens(*shape):
        return {"input_ids": torch.randint(1000, 20_000, shape)}

    for rows, widths in (
        (1, (20, 64, 64, 3)),
        (256, (64, 128, 128, 10)),
        (2000, (3, 64, 64, 64, 1)),
        (700, (1024,) * 4),
        (64, (32,) * 91),
    ):
        shown = (
            ", ".join(map(str, widths)) if len(widths) < 9 else f"of {len(widths) - 1} layers of {widths[0]}"
        )
        label = f"Sequential {shown}; {rows:,} row{'s' * (rows > 1)}"
        make = partial(sequential, torch, *widths)
        yield Model("sequential", label, make, {"input": torch.randn(rows, widths[0])})
    make = partial(sequential, torch, 2, 64, 64, 64, 1, activation="Tanh")
    for rows in 200, 4096:
        label = f"Sequential 2, 64, 64, 64, 1 with tanh; {rows:,} rows"
        yield Model("sequential", label, make, {"input": torch.randn(rows, 2)}, (NESTED,))
    yield Model("ppo", "stable-baselines3's PPO on CartPole; 256 steps", ppo, {}, (REINFORCEMENT,))
    yield Model(
        "roberta",
        "roberta-base; 150 tokens",
        pretrained("FacebookAI/roberta-base"),
        tokens(1, 150),
        (INFERENCE,),
    )
    long = hub.BertConfig(
        hidden_size=512,
        num_hidden_layers=4,
        num_attention_heads=8,
        intermediate_size=2048,
        max_position_embeddings=600,
    )
    yield Model(
        "encoder", "A BERT of 4 layers, 512 wide; 600 tokens", lambda: hub.BertModel(long), tokens(1, 600)
    )
    yield Model(
        "minilm",
        "all-MiniLM-L6-v2; 8 rows of 64 tokens",
        pretrained("sentence-transformers/all-MiniLM-L6-v2"),
        tokens(8, 64),
    )
    for key, name in ("gpt2", "openai-community/gpt2"), ("smollm", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        for dtype in "float32", "float16", "bfloat16":
            make, title = pretrained(name, hub.AutoModelForCausalLM, dtype), name.partition("/")[2]
            tasks = (INFERENCE, TRAINING) if dtype == "float32" else (INFERENCE,)
            for count in (6, 64) if dtype == "float32" else (40,):
                label = f"{title}; {dtype}; {count} tokens"
                yield Model(key, label, make, tokens(1, count), tasks[: 1 + (count > 6)], dtype)
            yield Model(
                key, f"{title}; {dtype}; {NEW_TOKENS} new tokens", make, tokens(1, 4), (GENERATION,), dtype
            )
    audio = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens(1, 16)["input_ids"]}
    yield Model("whisper", "whisper-tiny; 30 seconds", pretrained("openai/whisper-tiny"), audio, (INFERENCE,))
    image = {"pixel_values": torch.randn(1, 3, 224, 224)}
    yield Model("convnext", "ConvNeXt-T; one image", lambda: hub.ConvNextModel(hub.ConvNextConfig()), image)
    yield Model(
        "mobilevit",
        "MobileViT-S; one image",
        lambda: calibrated(torch, hub.MobileViTModel(hub.MobileViTConfig())),
        {"pixel_values": torch.randn(1, 3, 256, 256)},
        (INFERENCE,),
    )
    b0 = hub.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, image_size=224, hidden_dim=1280)
    yield Model(
        "efficientnet",
        "EfficientNet-B0; one image",
        lambda: calibrated(torch, hub.EfficientNetModel(b0)),
        image,
    )
    yield Model(
        "mish",
        "Convolutions with in-place Mish; 8 images",
        partial(mish_network, torch),
        {"input": torch.randn(8, 3, 32, 32)},
    )


def output(torch, module, inputs):
    """The first tensor of the result."""
    if "input" in inputs:
        return module(inputs["input"])
    return module(**inputs, **{"use_cache": False} if hasattr(module.config, "use_cache") else {})[0]


def call_for(torch, task, module, inputs):
    if task == GENERATION:
        options = {"do_sample": False, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return partial(module.generate, **inputs, **options, pad_token_id=0)
    if task == INFERENCE:
        return lambda: output(torch, module, inputs)
    if task == REINFORCEMENT:
        return partial(module.learner.learn, module.learner.n_steps)
    optimiser = torch.optim.SGD(module.parameters(), lr=1e-9)

    def curvature():
        x = inputs["input"].detach().requires_grad_()
        y = module(torch.cat(x.chunk(2, 1), 1))
        for _ in range(2):
            y = torch.autograd.grad(y.sum(), x, create_graph=True)[0][:, 0]
        return y

    def step():
        optimiser.zero_grad()
        (curvature() if task == NESTED else output(torch, module, inputs)).square().mean().backward()
        optimiser.step()

    return step


def in_onnxruntime(torch, peer, module, inputs, count):
    class Positional(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.module = module

        def forward(self, *tensors):
            return output(torch, self.module, dict(zip(inputs, tensors, strict=True)))

    program = torch.onnx.export(
        Positional().eval(), tuple(inputs.values()), input_names=list(inputs), verbose=False
    )
    peer.SETTINGS.intra_op_num_threads, before = count, peer.SETTINGS.intra_op_num_threads
    session = peer.ort.InferenceSession(
        program.model_proto.SerializeToString(), peer.SETTINGS, ["CPUExecutionProvider"]
    )
    peer.SETTINGS.intra_op_num_threads = before
    return Entry(peer.NAME, partial(session.run, None, {name: a.numpy() for name, a in inputs.items()}))


def peak_bytes(torch, call):
    """The most that PyTorch's allocator held during the call, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate((e.nbytes() for e in events if e.name() == "[memory]"), initial=0))


def contest(torch, model, pair, task, options):
    for module in pair.values():
        module.train(task == TRAINING)
    calls = {who: call_for(torch, task, module, model.inputs) for who, module in pair.items()}
    entries = [Entry(*item) for item in calls.items()]
    if (
        task == INFERENCE
        and model.dtype == "float32"
        and options.threads == 1
        and "eager" not in options.only
    ):
        torch.compiler.reset()
        entries.append(Entry(COMPILED, call_for(torch, task, torch.compile(pair[EAGER]), model.inputs)))
        if peer := peers.load("onnxruntime", replace(options, threads=1)):
            entries.append(in_onnxruntime(torch, peer, pair[EAGER], model.inputs, options.threads))
    case = SimpleNamespace(label=model.label, dtype=model.dtype, shape=(options.threads,))
    rounds = options.rounds if model.key in ("sequential", "ppo") else min(options.rounds, 5)
    result = compete("models", task, case, entries, None, replace(options, rounds=rounds), unit="us/call")
    if task == INFERENCE:
        ours, theirs = (call().float() for call in calls.values())
        result.extra["difference"] = float(f"{(ours - theirs).abs().max() / theirs.abs().max():.1g}")
    elif task == TRAINING and options.threads == 1:
        for module in pair.values():
            module.zero_grad()
        result.extra["memory"] = round(peak_bytes(torch, calls[NONLIN]) / peak_bytes(torch, calls[EAGER]), 2)
    return result


def run(options):
    if not (peer := peers.load("torch", options)):
        return
    torch, keys = peer.torch, set(options.only) - {"eager", "all"}
    torch.manual_seed(0)
    for model in models(torch):
        if (keys and model.key not in keys) or model.dtype not in (options.dtypes or [model.dtype]):
            continue
        try:
            eager = model.make()
        except (OSError, ImportError) as error:
            print(f"Leaving out {model.label}: {error}", file=sys.stderr)
            continue
        pair = {
            NONLIN: nonlin.torch.accelerate(model.make() if model.key == "ppo" else copy.deepcopy(eager)),
            EAGER: eager,
        }
        for task, count in itertools.product(model.tasks, thread_counts(options)):
            with (
                threads(torch, count),
                torch.set_grad_enabled(task not in (INFERENCE, GENERATION)),
                warnings.catch_warnings(action="ignore"),
            ):
                result = contest(torch, model, pair, task, replace(options, threads=count))
            yield result


def section(results):
    def over(result, peer):
        return f"{result.least(peer) / result.least(NONLIN):.2f}" if peer in result.times else ""

    rows = []
    for (label, task), (one, *more) in grouped(results, lambda result: (result.label, result.task)).items():
        gains = [
            over(one, EAGER),
            over(more[0], EAGER) if more else "",
            over(one, COMPILED),
            over(one, "ONNX Runtime"),
        ]
        rows.append([label, task, figure(one.least(NONLIN) / 1e3), *gains, one.extra.get("memory", "")])
    header = [
        "Model",
        "Task",
        "ms",
        "Over eager",
        f"On {max(r.size for r in results)} threads",
        "Over compiled",
        "Over ONNX Runtime",
        "Peak memory",
    ]
    return (
        "Times after `accelerate`, and the speed-ups, on one thread unless stated. Peak memory is that of a "
        "training step, with its gradients, as a share of the original's. The language models and Whisper "
        "are pretrained. A blank was not measured.\n\n"
    ) + table(header, rows)
