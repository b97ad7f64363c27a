"""Perplexity and KL divergence of a trained model, packed as each type and run through Tierline.

    python measure_quality.py MODEL --calibrate-on valid.txt --test-on test.txt -o DIR

Packed files stay in DIR, and a later run uses them again.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
import transformers

import tierline
from tierline import hf
from tierline.hf.files import locate

TYPES = ("TQK4", "TQK5", "TQK6", "TQK7", "TQ2_T", "TQP5", "TQP6", "TQP7", "Q4G128")
WINDOW = 512


def windows_of(path: Path, tokenizer: Any, count: int) -> list[torch.Tensor]:
    """Spread evenly over the text."""
    tokens = torch.tensor(tokenizer(path.read_text(encoding="utf-8-sig"), verbose=False).input_ids)
    windows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, 1, WINDOW)
    if len(windows) < count:
        raise SystemExit(f"{path} has fewer than {count * WINDOW} tokens")
    return list(windows[:: len(windows) // count][:count])


@torch.inference_mode()
def log_probabilities(model: Any, window: torch.Tensor) -> torch.Tensor:
    return torch.log_softmax(model(window, use_cache=False).logits[0, :-1], -1)


def scores(
    model: Any, windows: list[torch.Tensor], expected: list[torch.Tensor]
) -> tuple[float, float]:
    """The perplexity, and the mean KL divergence from `expected` in nats."""
    loss = divergence = 0.0
    for window, true in zip(windows, expected, strict=True):
        got = log_probabilities(model, window)
        loss += torch.nn.functional.nll_loss(got, window[0, 1:]).item()
        divergence += torch.nn.functional.kl_div(
            got, true, reduction="batchmean", log_target=True
        ).item()
    return math.exp(loss / len(windows)), divergence / len(windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--calibrate-on", type=Path, required=True)
    parser.add_argument("--test-on", type=Path, required=True)
    parser.add_argument("-o", "--folder", type=Path, required=True)
    parser.add_argument(
        "--windows", type=int, default=16, help=f"of {WINDOW} tokens, from each text"
    )
    parser.add_argument("--types", nargs="+", default=TYPES)
    args = parser.parse_args()
    source = locate(args.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    args.folder.mkdir(exist_ok=True)
    if not (sums := args.folder / "calibration.safetensors").exists():
        hf.calibrate(
            hf.from_pretrained(source), windows_of(args.calibrate_on, tokenizer, args.windows), sums
        )

    windows = windows_of(args.test_on, tokenizer, args.windows)
    plain = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    expected = [log_probabilities(plain, window) for window in windows]
    print(f"Plain transformers in F32: perplexity {scores(plain, windows, expected)[0]:.2f}")
    print("type   calibrated  bits   perplexity  KL      with exact activations")
    for name in args.types:
        for calibration in (None, sums):
            path = args.folder / f"{name}{'-calibrated' if calibration else ''}.gguf"
            if not path.exists():
                tierline.pack(source, path, name, calibration=calibration)
            columns = ""
            for activations in ("int8", "exact"):
                model = hf.from_pretrained(path, activations=activations)
                with model.tierline as store:
                    columns += "{:10.2f} {:7.4f} ".format(*scores(model, windows, expected))
            packed = [weight for weight in store.weights.values() if weight.type == name]
            bits = (
                8 * sum(w.bytes for w in packed) / sum(w.matrices * w.rows * w.cols for w in packed)
            )
            print(f"{name:7}{'yes' if calibration else 'no':11}{bits:6.3f} {columns}", flush=True)


if __name__ == "__main__":
    main()
