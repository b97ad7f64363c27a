"""Generates text with a transformers model whose matrices and experts Tierline serves.

PyTorch builds the model without weights, and gets copies of only its vectors (norms and biases).

    python serve_transformers.py ibm-granite/granite-3.1-1b-a400m-instruct --ram 848M --compare
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from torch.nn import functional

import tierline


class ServedMatrix:
    """Stands in for a weight in the two functions through which models use one."""

    dtype = torch.float32
    device = torch.device("cpu")

    def __init__(self, store: tierline.Model, name: str) -> None:
        self.store = store
        self.name = name

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        _types: object,
        args: tuple[Any, ...],
        _kwargs: object = None,
    ) -> torch.Tensor:
        if function not in (functional.linear, functional.embedding):
            raise TypeError(f"this example cannot serve a weight to {function.__name__}")
        x, weight, *rest = args
        if function is functional.embedding:
            return torch.from_numpy(weight.store.rows(weight.name, x.numpy()))
        y = torch.from_numpy(weight.store.matmul(weight.name, x.detach().numpy()))
        return y + rest[0] if rest and rest[0] is not None else y


class ServedExperts(torch.nn.Module):
    def __init__(self, store: tierline.Model, layer: int) -> None:
        super().__init__()
        self.store = store
        self.layer = layer

    def forward(self, x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        arrays = [tensor.detach().numpy() for tensor in (x, chosen, weights)]
        self.store.hint_router_input(self.layer, arrays[0])
        return torch.from_numpy(self.store.experts(self.layer, *arrays))


def layer_of(name: str) -> int:
    found = re.search(r"layers\.(\d+)\.", name)
    return int(found[1]) if found else -1


def stored_name(store: tierline.Model, name: str) -> str:
    """transformers renames routers as it loads them, and a tied head is stored once."""
    if name in store.weights:
        return name
    wanted = ("embedding", -1) if name == "lm_head.weight" else ("router", layer_of(name))
    matches = [w.name for w in store.weights.values() if (w.weight_class, w.layer) == wanted]
    if len(matches) != 1:
        raise ValueError(f"the checkpoint has no tensor for {name}")
    return matches[0]


def served_model(folder: Path, store: tierline.Model) -> Any:
    auto_model: Any = transformers.AutoModelForCausalLM
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = auto_model.from_config(config, dtype=torch.float32)
    for name, module in list(model.named_modules()):
        if name.endswith(".experts"):
            if config.hidden_act != "silu":
                raise ValueError(f"Tierline's experts use SiLU, not {config.hidden_act}")
            model.set_submodule(name, ServedExperts(store, layer_of(name)))
        elif name.endswith(".rotary_emb"):
            model.set_submodule(name, type(module)(config))
    for name, parameter in list(model.named_parameters(remove_duplicate=False)):
        owner, _, attribute = name.rpartition(".")
        module = model.get_submodule(owner)
        delattr(module, attribute)
        if parameter.ndim == 1:
            vector = torch.from_numpy(store.rows(name, 0))
            setattr(module, attribute, torch.nn.Parameter(vector, requires_grad=False))
        else:
            setattr(module, attribute, ServedMatrix(store, stored_name(store, name)))
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.eval()


def generate(model: Any, prompt: torch.Tensor, tokens: int) -> list[int]:
    mask = torch.ones_like(prompt)
    output = model.generate(prompt, attention_mask=mask, max_new_tokens=tokens, do_sample=False)
    return [int(token) for token in output[0, prompt.shape[1] :]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a checkpoint folder, or a name on the Hugging Face Hub")
    parser.add_argument("--ram", help="Tierline's budget, such as 800M")
    parser.add_argument("--prompt", default="The three laws of motion are")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--compare", action="store_true", help="also run plain transformers in F32")
    args = parser.parse_args()

    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(
            snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors", "*.txt"])
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(args.prompt, return_tensors="pt").input_ids

    def timed(label: str, model: Any) -> list[int]:
        start = time.perf_counter()
        tokens = generate(model, prompt, args.tokens)
        rate = len(tokens) / (time.perf_counter() - start)
        print(f"{label}, {rate:.1f} tok/s: {tokenizer.decode(tokens)!r}")
        return tokens

    # PyTorch's idle workers spin, and would take the cores from Tierline's.
    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with tierline.Model(folder, ram=args.ram) as store:
        model = served_model(folder, store)
        served = timed("Tierline", model)
        experts = store.counts()["expert"]
        stored = sum(weight.bytes for weight in store.weights.values()) / 2**20
        copied = sum(parameter.nbytes for parameter in model.parameters()) / 2**20
        print(f"{stored:.0f} MiB of weights in {store.info.ram_planned / 2**20:.0f} MiB")
        print(f"{experts.misses} of {experts.hits + experts.misses} experts were read on demand")
        print(f"{experts.guesses_used} of {experts.guesses} that were read early were used")
        print(f"PyTorch holds {copied:.1f} MiB of vectors")
    if not args.compare:
        return 0
    torch.set_num_threads(torch_threads)
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    same = timed("transformers", plain) == served
    print("The tokens are the same." if same else "The tokens DIFFER.")
    return 0 if same else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (tierline.Error, ValueError) as error:
        sys.exit(f"error: {error}")
