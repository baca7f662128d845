"""Removes noise from a photograph by gradient descent, through the eigenvalues of its local colour covariances.

In a clean image, the four colours of a 2×2 window lie near a point or a line. So the loss adds up the square
roots of the eigenvalues of each window's 3×3 covariance, beside the distance from the noisy image.

    pip install ".[examples]"
    python examples/denoise.py [PHOTOGRAPH]
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import skimage
import typer
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rich.progress import track

import opdef

NOISE, SMOOTHING, STEP_SIZE = 0.1, 0.07, 0.12


def loss(u: NDArray[np.float64], noisy: NDArray[np.float64]) -> np.float64:
    """Plain NumPy code, which runs by itself too."""
    window = np.stack([u[:-1, :-1], u[:-1, 1:], u[1:, :-1], u[1:, 1:]], axis=2)
    centred = window - window.mean(axis=2, keepdims=True)
    eigenvalues, _ = np.linalg.eigh(centred.mT @ centred)
    return np.sum((u - noisy) ** 2) / 2 + SMOOTHING * np.sum(np.sqrt(eigenvalues + 1e-4))


def descend(estimate: NDArray[np.float64], noisy: NDArray[np.float64]) -> NDArray[np.float64]:
    _, gradient = opdef.value_and_grad(loss)(estimate, noisy)
    return estimate - STEP_SIZE * gradient


def read_photograph(path: Path) -> NDArray[np.float64]:
    try:
        image = ImageOps.exif_transpose(Image.open(path))
    except (OSError, Image.DecompressionBombError) as error:
        raise typer.BadParameter(str(error)) from None
    if min(image.size) < 2:
        raise typer.BadParameter("the photograph must be at least 2×2 pixels")
    # Converting 16-bit grey to RGB would clip it.
    pixels = skimage.color.gray2rgb(np.asarray(image)) if image.mode.startswith("I;16") else image.convert("RGB")
    return skimage.img_as_float64(np.asarray(pixels))


def psnr(image: NDArray[np.float64], clean: NDArray[np.float64]) -> float:
    return float(-10 * np.log10(np.mean((image - clean) ** 2)))


def main(
    photograph: Annotated[Path | None, typer.Argument(help="By default, scikit-image's astronaut.")] = None,
    out: Annotated[Path, typer.Option(help="The before-and-after picture.")] = Path("denoised.png"),
    steps: Annotated[int, typer.Option(min=1)] = 20,
    place: str = "cpu",
) -> None:
    """Add noise to a photograph, remove it, and write the two side by side."""
    clean = read_photograph(photograph) if photograph else skimage.data.astronaut() / 255
    noisy = clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape)
    step, estimate, seconds = opdef.function(descend, place=place), noisy, []
    for _ in track(range(steps), description="Denoising"):
        start = time.perf_counter()
        estimate = step(estimate, noisy)
        seconds.append(time.perf_counter() - start)

    matrices = (clean.shape[0] - 1) * (clean.shape[1] - 1)
    print(f"Peak signal to noise: {psnr(noisy, clean):.1f} dB before, {psnr(estimate, clean):.1f} dB after")
    print(f"A step differentiates {matrices:,} eigendecompositions in {np.median(seconds) * 1e3:.0f} ms")
    print(f"The first took {seconds[0]:.1f} s, with tracing and compiling")
    Image.fromarray(skimage.img_as_ubyte(np.hstack([noisy, estimate]).clip(0, 1))).save(out)
    print(f"wrote {out}: noisy on the left, denoised on the right")


if __name__ == "__main__":
    typer.run(main)
