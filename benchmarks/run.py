"""Times every workload beside the peers that are installed, checks that results agree, and prints a table.

python benchmarks/run.py --peer torch=../torch-env/bin/python --peer jax=../jax-env/bin/python
"""

import argparse
import importlib.util
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from frameworks import FRAMEWORKS, WITH_TRANSFORMS
from whole_jobs import Job
from workloads import EVERYTHING

NAMES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX", "pytensor": "PyTensor", "paddle": "Paddle"}


class Measurement(NamedTuple):
    seconds: float
    first_seconds: float
    peak_bytes: float
    results: list[np.ndarray]


def measure(python: str, framework: str, workload: str, timeout: float) -> Measurement | str:
    """The measurement, or why there is none."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.npz"
        command = [python, Path(__file__).with_name("measure.py"), framework, workload, out]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return f"over {timeout:.0f} s"
        except subprocess.CalledProcessError as error:
            print(f"{framework} on {workload}: {error.stderr[-600:]}", file=sys.stderr)
            return "fails"
        with np.load(out) as saved:
            return Measurement(*saved["figures"], [saved[name] for name in saved.files if name != "figures"])


def agree(ours: Measurement, theirs: Measurement) -> bool:
    """To a third of the digits: gradients of eigenvectors, and long sums, lose many of the others."""
    return all(
        np.linalg.norm((a - b).ravel()) <= np.finfo(a.dtype).eps ** (1 / 3) * np.linalg.norm(b.ravel())
        for a, b in zip(ours.results, theirs.results, strict=True)
    )


def can_run(framework: str, name: str) -> bool:
    workload = EVERYTHING[name]
    return framework in WITH_TRANSFORMS if isinstance(workload, Job) else framework != "numpy" or not workload.gradients


def measure_all(pythons: dict[str, str], workload: str, rounds: int, timeout: float) -> dict[str, Measurement | str]:
    """Frameworks take turns, and each keeps its best round, so that a noisy moment favours none."""
    found: dict[str, Measurement | str] = {}
    for _ in range(rounds):
        fastest_peer = min((m.seconds for f, m in found.items() if f in NAMES and not isinstance(m, str)), default=0)
        for framework, python in pythons.items():
            before = found.get(framework)
            if isinstance(before, str) or (before and framework in NAMES and before.seconds > 2 * fastest_peer):
                continue
            if not can_run(framework, workload):
                found[framework] = ""
                continue
            now = measure(python, framework, workload, timeout)
            found[framework] = before if before and (isinstance(now, str) or before.seconds < now.seconds) else now
    return found


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{max(0, -1 - math.floor(math.log10(seconds)))}f}"


def draw_chart(ratios: dict[str, float], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 1 + 0.28 * len(ratios)), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(1, *ratios.values()) / 2, 2 * max(ratios.values())))
    axes.set(xlabel="The fastest peer's time over opdef's")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(EVERYTHING)}")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=PYTHON", help=", ".join(NAMES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each process")
    parser.add_argument("--chart", help="where to draw the ratios; needs matplotlib")
    arguments = parser.parse_args()
    pythons = {name: sys.executable for name in FRAMEWORKS if name == "opdef" or importlib.util.find_spec(name)}
    pythons |= dict(peer.split("=", 1) for peer in arguments.peer)
    peers = [name for name in NAMES if name in pythons]
    columns = [
        "Workload",
        "opdef",
        *map(NAMES.get, peers),
        "Ratio",
        "First call: opdef / best",
        "Peak MB: opdef / best",
    ]
    print("Times in ms.\n", f"| {' | '.join(columns)} |", "| --- " * len(columns) + "|", sep="\n")
    ratios, disagreements = {}, []
    for workload in arguments.workloads or EVERYTHING:
        found = measure_all(pythons, workload, arguments.rounds, arguments.timeout)
        ours = found.pop("opdef")
        if isinstance(ours, str):
            sys.exit(f"opdef on {workload}: {ours}")
        measured = {name: result for name, result in found.items() if not isinstance(result, str)}
        disagreements += [f"{NAMES[name]} on {workload}" for name in measured if not agree(ours, measured[name])]
        cells = [workload, milliseconds(ours.seconds)]
        cells += [milliseconds(measured[name].seconds) if name in measured else str(found[name]) for name in peers]
        if best := min(measured.values(), key=lambda result: result.seconds, default=None):
            ratios[workload] = best.seconds / ours.seconds
            cells.append(f"**{ratios[workload]:.2f}×**")
            cells.append(f"{milliseconds(ours.first_seconds)} / {milliseconds(best.first_seconds)}")
            cells.append(f"{ours.peak_bytes / 1e6:.0f} / {best.peak_bytes / 1e6:.0f}")
        print(f"| {' | '.join(cells)} |", flush=True)
    if arguments.chart:
        draw_chart(ratios, arguments.chart)
    if disagreements:
        sys.exit(f"results differ from those of {', '.join(disagreements)}")


if __name__ == "__main__":
    main()
