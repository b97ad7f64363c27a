"""Generates text with a transformers model whose matrices and experts Tierline serves.

python serve_transformers.py ibm-granite/granite-3.1-1b-a400m-instruct --ram 848M --compare
"""

import argparse
import sys
import time
from typing import Any

import torch
import transformers

import tierline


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

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    prompt = tokenizer(args.prompt, return_tensors="pt").input_ids

    def timed(label: str, model: Any) -> list[int]:
        start = time.perf_counter()
        tokens = generate(model, prompt, args.tokens)
        rate = len(tokens) / (time.perf_counter() - start)
        print(f"{label}, {rate:.1f} tok/s: {tokenizer.decode(tokens)!r}")
        return tokens

    model = tierline.from_pretrained(args.model, ram=args.ram)
    with model.tierline as store:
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
    plain = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    same = timed("transformers", plain) == served
    print("The tokens are the same." if same else "The tokens DIFFER.")
    return 0 if same else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (tierline.Error, ValueError) as error:
        sys.exit(f"error: {error}")
