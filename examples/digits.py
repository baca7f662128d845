"""Classifies scikit-learn's handwritten digits from covariance descriptors.

Each 8×8 image becomes the covariance matrix of features of its pixels. The network projects that matrix
to a smaller one, takes its matrix logarithm, and applies a linear classifier. All three train together.

    pip install ".[examples]"
    python examples/digits.py
"""

from pathlib import Path
from typing import Annotated, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import typer
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import opdef
from opdef import ops

CLASSES = 10
PROJECTED_SIZE = 10
BATCH_SIZE = 64


def descriptors(images: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each image, the covariance over its pixels of their 3×3 surroundings and their place."""
    padded = np.pad(images / 16, [(0, 0), (1, 1), (1, 1)])
    surroundings = sliding_window_view(padded, (3, 3), axis=(1, 2)).reshape(len(images), 64, 9)
    y, x = np.mgrid[-1:1:8j, -1:1:8j].reshape(2, 64)
    places = np.stack([x, y, x * x, x * y, y * y], axis=-1)
    features = np.concat([surroundings, np.broadcast_to(places, (len(images), *places.shape))], axis=-1)
    centred = features - features.mean(axis=1, keepdims=True)
    return centred.mT @ centred / 63


class Network(NamedTuple):
    program: opdef.Program
    step: opdef.Operand
    prediction: opdef.Operand


def build_network(size: int, rng: np.random.Generator) -> Network:
    program = opdef.Program()
    with opdef.program_guard(program):
        covariance = opdef.data("covariance", ["B", size, size], "float64")
        label = opdef.data("label", ["B"], "int64")
        projection = opdef.parameter("projection", np.linalg.qr(rng.standard_normal((size, PROJECTED_SIZE))).Q)
        weights = opdef.parameter("weights", np.zeros((PROJECTED_SIZE**2, CLASSES)))
        bias = opdef.parameter("bias", np.zeros(CLASSES))

        # The ridge keeps the matrix positive definite, whatever the projection becomes.
        projected = projection.T @ covariance @ projection + 1e-4 * np.eye(PROJECTED_SIZE)
        scores = ops.reshape(ops.logmh(projected), (-1, PROJECTED_SIZE**2)) @ weights + bias
        loss = -ops.mean(ops.take_along_axis(ops.log_softmax(scores), label[:, None]))
        step = opdef.optim.Adam(opdef.data("lr", [], "float64")).minimize(loss)
        return Network(program, step, ops.argmax(scores, axis=1))


def draw(
    losses: list[float], images: NDArray[np.float64], labels: NDArray[np.int64], read: NDArray[np.int64], path: Path
) -> None:
    """The training curve, beside the first twelve digits that were misread."""
    figure = plt.figure(figsize=(8, 3.4))
    curve = figure.add_axes((0.08, 0.15, 0.38, 0.74))
    curve.plot(range(1, len(losses) + 1), losses, "o-", markersize=3)
    curve.set(xlabel="Epoch", ylim=0, title="Training loss")
    wrong = np.flatnonzero(read != labels)
    figure.text(0.75, 0.91, f"Misread: {len(wrong)} of {len(labels)} held-out digits", ha="center", size="large")
    cells = figure.add_gridspec(3, 4, left=0.52, right=0.98, top=0.82, bottom=0.03, hspace=0.4)
    for cell, index in zip(cells, wrong, strict=False):
        axes = figure.add_subplot(cell, xticks=[], yticks=[])
        axes.imshow(images[index], cmap="gray_r")
        axes.set_title(f"{labels[index]} read as {read[index]}", size="small", pad=3)
    figure.savefig(path, dpi=100)


def main(
    epochs: Annotated[int, typer.Option(min=1)] = 30,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    out: Annotated[Path, typer.Option(help="The picture.")] = Path("digits.png"),
) -> None:
    """Train on three quarters of the digits, test on the rest, and draw the mistakes."""
    digits, rng = load_digits(), np.random.default_rng(seed)
    train_images, held_out_images, train_labels, held_out_labels = train_test_split(
        digits.images, digits.target, test_size=0.25, stratify=digits.target, random_state=seed
    )
    train, held_out = descriptors(train_images), descriptors(held_out_images)
    program, step, prediction = build_network(train.shape[-1], rng)
    executor = opdef.Executor()

    mean_losses = []
    for epoch in track(range(epochs), description="Training"):
        lr, losses = 0.03 * (1 - epoch / epochs), []
        for batch in np.array_split(rng.permutation(len(train)), len(train) // BATCH_SIZE):
            losses += executor.run(
                program, {"covariance": train[batch], "label": train_labels[batch], "lr": lr}, [step]
            )
        mean_losses.append(np.mean(losses))

    (predicted,) = executor.run(program, {"covariance": held_out}, [prediction])
    print(f"Training loss: {mean_losses[0]:.3f} in the first epoch, {mean_losses[-1]:.3f} in the last")
    print(f"It reads {np.mean(predicted == held_out_labels):.1%} of {len(held_out)} held-out digits correctly")
    draw(mean_losses, held_out_images, held_out_labels, predicted, out)
    print(f"wrote {out}")


if __name__ == "__main__":
    typer.run(main)
