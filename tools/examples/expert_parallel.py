"""Splits a model's experts over the ranks of torch.distributed, and checks that against one rank.

torchrun --standalone --nproc-per-node 2 expert_parallel.py model.gguf --experts 512
"""

import argparse
import sys

import torch
from torch import distributed
from torch.utils.dlpack import from_dlpack

import tierline


class RankExperts:
    """Opens only this rank's share, so that its whole budget goes to those."""

    def __init__(self, path: str, experts: int, ram: str) -> None:
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        self.first, self.end = experts * rank // ranks, experts * (rank + 1) // ranks
        share = f"{self.first}-{self.end - 1}"
        self.model = tierline.Model(path, ram=ram, classes="expert", experts=share, threads=1)

    def __call__(
        self, layer: int, x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        tokens, slots = ((self.first <= chosen) & (chosen < self.end)).nonzero(as_tuple=True)
        y = torch.zeros_like(x)
        if len(tokens) > 0:
            own = chosen[tokens, slots, None] - self.first
            outputs = self.model.experts(layer, x[tokens], own, weights[tokens, slots, None])
            y.index_add_(0, tokens, from_dlpack(outputs))
        distributed.all_reduce(y)
        return y


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--experts", type=int, required=True, help="in a layer")
    parser.add_argument("--ram", default="512M", help="for each rank")
    args = parser.parse_args()
    distributed.init_process_group("gloo")
    split = RankExperts(args.model, args.experts, args.ram)
    down = next(weight for weight in split.model.weights.values() if weight.role == "down")

    torch.manual_seed(1)  # Every rank gets the same random tokens and routing.
    x = torch.randn(8, down.rows)
    weights, chosen = torch.rand(8, args.experts).topk(split.model.info.experts_used)
    y = split(down.layer, x, chosen, weights)
    rank = distributed.get_rank()
    distributed.destroy_process_group()
    if rank > 0:
        return 0
    with tierline.Model(args.model, ram=args.ram, classes="expert") as whole:
        expected = from_dlpack(whole.experts(down.layer, x, chosen, weights))
    error = (y - expected).norm() / expected.norm()
    print(
        f"Rank 0 holds {down.matrices} experts a layer; the ranks differ from one by {error:.1e}."
    )
    return 0 if error < 1e-6 else 1


if __name__ == "__main__":
    sys.exit(main())
