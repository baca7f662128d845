"""Shows which words make two sentences alike, by differentiating an ONNX model.

The model is all-MiniLM-L6-v2, which is downloaded once (90 MB). The method is integrated gradients: the words of one
sentence fade in from blanks, and each word's share is its part of the gradient, added up along the way.

    pip install ".[examples]"
    python examples/sentences.py "A man plays the guitar on stage" "Someone is making music in the park"
"""

from pathlib import Path
from typing import Annotated, Any

import matplotlib.pyplot as plt
import numpy as np
import typer
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import opdef

Array = NDArray[Any]
MODEL, TABLE, BLANK, STEPS = "Xenova/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight", 0, 32


class Comparer:
    def __init__(self) -> None:
        settings = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        settings.padding = None
        self.tokenizer = settings.compile()
        self.program, self.executor = opdef.load(hf_hub_download(MODEL, "onnx/model.onnx")), opdef.Executor()
        with opdef.program_guard(self.program):
            mean = self.program.var("last_hidden_state").mean(axis=1)
            self.meaning = mean / np.linalg.norm(mean, axis=1, keepdims=True)
            self.similarity = self.meaning @ opdef.data("other", [384], "float32")
            (self.slopes,) = opdef.gradients(self.similarity.sum(), [self.program.var(TABLE)])
        (self.table,) = self.executor.run(self.program, fetch_list=[TABLE])

    def run(self, ids: Array, table: Array, fetch_list: list[Any], **feed: Array) -> list[Array]:
        self.executor.scope[TABLE] = table
        feed |= {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return self.executor.run(self.program, feed, fetch_list)

    def shares(self, sentence: str, other: str) -> tuple[list[tuple[str, float]], float, float]:
        """Each token with its share, and the similarity to `other` with the words blanked and with them in place."""
        tokens = self.tokenizer.encode(sentence).ids
        (meaning,) = self.run(np.array([self.tokenizer.encode(other).ids]), self.table, [self.meaning])
        words = self.table[tokens]
        # The first and last tokens only mark the sentence's ends.
        blanks = self.table[[tokens[0], *[BLANK] * (len(tokens) - 2), tokens[-1]]]
        points, weights = np.polynomial.legendre.leggauss(STEPS)
        faded = blanks + np.r_[0, (points + 1) / 2, 1][:, None, None] * (words - blanks)
        # Each faded word gets a row of the table to itself, so that the whole way is one batch.
        ids, table = np.arange(len(faded) * len(words)).reshape(len(faded), -1), self.table.copy()
        table[ids] = faded
        similarity, slopes = self.run(ids, table, [self.similarity, self.slopes], other=meaning[0])
        shares = np.einsum("s,swd,wd->w", weights / 2, slopes[ids[1:-1]], words - blanks)
        return list(zip(self.tokenizer.decode_tokens(tokens), shares, strict=True))[1:-1], similarity[0], similarity[-1]


def draw(sentences: list[list[tuple[str, float]]], similarity: float, path: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.4), sharex=True, layout="constrained")
    for panel, shares in zip(panels, sentences, strict=True):
        places = range(len(shares))
        panel.barh(places, [x for _, x in shares], color=["tab:blue" if x > 0 else "tab:red" for _, x in shares])
        panel.set_yticks(places, [word for word, _ in shares], parse_math=False)
        panel.invert_yaxis()
        panel.axvline(0, color="k", linewidth=0.5)
        panel.set_xlabel("What the word adds")
    figure.suptitle(f"Why these sentences have a similarity of {similarity:.2f}")
    figure.savefig(path, dpi=100)


def main(
    first: Annotated[str, typer.Argument()] = "A man plays the guitar on stage",
    second: Annotated[str, typer.Argument()] = "Someone is making music in the park",
    out: Annotated[Path, typer.Option(help="The picture.")] = Path("sentences.png"),
) -> None:
    """Print and draw each word's share in the similarity of two sentences."""
    comparer, found = Comparer(), []
    for sentence, other in (first, second), (second, first):
        shares, blanked, similarity = comparer.shares(sentence, other)
        print(f"{sentence}\n  {blanked:+.3f} with its words blanked")
        print(*(f"  {share:+.3f} {word}" for word, share in shares), f"  {similarity:+.3f} similarity", sep="\n")
        found.append(shares)
    draw(found, similarity, out)
    print(f"wrote {out}")


if __name__ == "__main__":
    typer.run(main)
