"""A server with its own kernels takes only the experts and the table, in any type.

This is the shape of a vLLM or SGLang layer: a fused kernel wants each projection as one tensor of
equal slots, and a map from the chosen ids to those slots.

    tierline synth q4_0 --layers 2 --experts 32 --vocab 1000 -o model.gguf
    python own_kernels.py model.gguf
"""

import argparse

import torch
from torch.nn import functional
from torch.utils.dlpack import from_dlpack

import tierline


def q4_0_product(matrices: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """The host's kernel: Q4_0 matrices (n, rows, bytes of a row) times their inputs (n, cols)."""
    blocks = torch.unflatten(matrices, -1, (-1, 18))
    scales = blocks[..., :2].contiguous().view(torch.float16).float()
    codes = torch.cat((blocks[..., 2:] & 15, blocks[..., 2:] >> 4), -1).float() - 8
    return torch.einsum("nrc,nc->nr", (scales * codes).flatten(-2), x)


class SlottedExperts:
    def __init__(self, model: tierline.Model, count: int, device: str = "cpu") -> None:
        self.model = model
        self.slots = tierline.Slots(model, count)
        weights = [weight for weight in model.weights.values() if weight.role]
        if {weight.type for weight in weights} != {"Q4_0"}:
            raise ValueError("this host has a kernel only for Q4_0")
        self.tensors = {
            role: torch.empty((count, rows, row_bytes), dtype=torch.uint8, device=device)
            for role, rows, row_bytes in {(w.role, w.rows, w.cols // 32 * 18) for w in weights}
        }

    def place(self, layer: int, chosen: torch.Tensor) -> torch.Tensor:
        """Brings in the experts that are absent, and maps each id to its slot."""
        places, absent = self.slots.place(layer, chosen)
        slot_of = dict(zip(chosen.flatten().tolist(), places.flat, strict=True))
        for view in tierline.lease_experts(self.model, layer, absent, again=True):
            slot = self.tensors[view.weight.role][slot_of[view.expert]]
            slot.copy_(from_dlpack(view.parts[0]).view_as(slot))
        return from_dlpack(places).long()

    def __call__(
        self, layer: int, x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """One token: x is (width), and the others are (top_k)."""
        slots = self.place(layer, chosen)
        inputs = x.expand(len(slots), -1)
        gate, up = (q4_0_product(self.tensors[role][slots], inputs) for role in ("gate", "up"))
        return weights @ q4_0_product(self.tensors["down"][slots], functional.silu(gate) * up)


def table_rows(model: tierline.Model, tokens: list[int]) -> torch.Tensor:
    """The last token's rows as the file has them, for the host to decode."""
    if model.table is None:
        raise ValueError("the model has no n-gram table")
    rows = model.ngram_rows(tokens, context=len(tokens) - 1)[0]
    return from_dlpack(model.raw_rows(model.table.name, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a GGUF with Q4_0 experts")
    parser.add_argument("--ram", default="256M")
    args = parser.parse_args()
    with tierline.Model(args.model, ram=args.ram, classes="expert,table") as model:
        gate = next(weight for weight in model.weights.values() if weight.role == "gate")
        top_k = model.info.experts_used
        experts = SlottedExperts(model, 2 * top_k)
        for token in range(8):
            rows = table_rows(model, list(range(token + 1)))
            chosen = torch.randperm(gate.matrices)[:top_k]
            y = experts(gate.layer, torch.randn(gate.cols), chosen, torch.full((top_k,), 1 / top_k))
            print(f"token {token}: {len(rows)} table rows; the output's norm is {y.norm():.3f}")
        counts = model.counts()["expert"]
        print(
            f"Random routing: {counts.vram_hits} experts were in a slot, {counts.uploads} copied."
        )


if __name__ == "__main__":
    main()
