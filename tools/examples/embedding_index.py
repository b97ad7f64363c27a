"""Keeps sentence embeddings as a packed matrix, and reports its recall against F32.

    python embedding_index.py corpus.txt

Each line of the file is a passage. Every tenth is held out as a query.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import tierline

Floats = NDArray[np.float32]


def embed(passages: list[str], name: str) -> Floats:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    vectors = []
    for first in range(0, len(passages), 64):
        batch = tokenizer(
            passages[first : first + 64], padding=True, truncation=True, return_tensors="pt"
        )
        with torch.inference_mode():
            states = model(**batch).last_hidden_state * batch.attention_mask[..., None]
        vectors.append(torch.nn.functional.normalize(states.sum(1)))
    return torch.cat(vectors).numpy()


def recall(scores: Floats, exact: Floats, wanted: int, among: int) -> float:
    """The share of each query's true `wanted` best that are in its `among` best by `scores`."""
    true = np.argsort(-exact)[:, :wanted, None]
    return float((true == np.argsort(-scores)[:, None, :among]).any(axis=-1).mean())


def report(vectors: Floats, types: list[str]) -> dict[str, tuple[float, float, float]]:
    """For each type: the bytes of a vector, and the recall of the best 10 among 10 and among 40."""
    queries, corpus = vectors[::10], np.delete(vectors, np.s_[::10], axis=0)
    exact = queries @ corpus.T
    # What all vectors share changes no ranking, and would take bits from what does.
    centred = corpus - corpus.mean(axis=0)
    results = {}
    for name in types:
        index = tierline.pack_matrix(centred, name)
        scores = index.matmul(queries)
        results[name] = (
            index.nbytes / len(corpus),
            recall(scores, exact, 10, 10),
            recall(scores, exact, 10, 40),
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--types", nargs="+", default=["TQK4", "TQ2_T", "TQP6", "Q4G128"])
    args = parser.parse_args()
    lines = args.corpus.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    passages = list(dict.fromkeys(line.strip() for line in lines if line.strip()))
    if len(passages) < 100:
        parser.error("the corpus needs at least 100 different lines")
    vectors = embed(passages, args.model)
    print(f"{len(vectors)} passages, {vectors[0].nbytes} bytes each in F32")
    print("type    bytes  recall@10  10 among 40")
    for name, (size, strict, wide) in report(vectors, args.types).items():
        print(f"{name:6} {size:6.0f} {strict:10.3f} {wide:12.3f}")


if __name__ == "__main__":
    main()
