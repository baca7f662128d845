"""The half of tools/check_release.py that runs inside a release. It may use only names that every release has.

`script FOLDER FILE` runs a script, and `ops FOLDER TYPE...` checks ops. Both save the programs that get run, with
their feeds. `replay FOLDER` loads and runs each saved file, and pickles the results to `results.pickle`.
"""

import contextlib
import pickle
import runpy
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import opdef

SUFFIXES = (".json", ".pdmodel", ".onnx")
MOST_PER_SOURCE = 12


@contextlib.contextmanager
def saving_runs(folder: Path, source: str) -> Iterator[None]:
    """Saves an even spread of the programs that differ in their ops, attrs or dtypes."""
    run, runs = opdef.Executor.run, {}

    def run_and_note(
        self: opdef.Executor, program: opdef.Program, feed: Any = None, fetch_list: Any = None, *args: Any, **more: Any
    ) -> list[Any]:
        results = run(self, program, feed, fetch_list, *args, **more)
        if self.place == "cpu":
            arrays = {program.var(name).name: np.array(value) for name, value in (feed or {}).items()}
            kind = repr([[(op.type, op.attrs) for op in program.ops], [x.dtype for x in arrays.values()]])
            # `check_op` begins with scalars, and ends with huge and empty feeds.
            if kind not in runs or all(0 < x.size < 1000 for x in arrays.values()):
                runs[kind] = program, arrays, fetch_list, self.scope
        return results

    opdef.Executor.run = run_and_note
    try:
        yield
    finally:
        opdef.Executor.run = run
    for number, noted in enumerate([*runs.values()][:: 1 + len(runs) // MOST_PER_SOURCE]):
        save(Path(tempfile.mkdtemp(prefix=f"{source}.{number}.", dir=folder)), *noted)


def save(folder: Path, program: opdef.Program, feed: dict[str, Any], fetch_list: Any, scope: Any) -> None:
    (folder / "feed.pickle").write_bytes(pickle.dumps(feed))
    for suffix in SUFFIXES:
        # A release may lack the format, or the format an op.
        with contextlib.suppress(opdef.OpdefError):
            opdef.save(program, folder / f"program{suffix}", fetch_list, scope=scope)


def replayed(path: Path) -> list[Any] | str:
    """The results, or the error."""
    feed = pickle.loads(path.with_name("feed.pickle").read_bytes())
    try:
        program = opdef.load(path)
        return opdef.Executor().run(program, {name: feed[name] for name in program.feed_names if name in feed})
    except opdef.OpdefError as error:
        return str(error)


def main(command: str, folder: Path, *arguments: str) -> None:
    if command == "script":
        sys.argv = list(arguments)
        with saving_runs(folder, Path(arguments[0]).stem):
            runpy.run_path(arguments[0], run_name="__main__")
    elif command == "ops":
        for op_type in arguments:
            # Its verdict may depend on extras that the release had.
            with saving_runs(folder, op_type), contextlib.suppress(AssertionError):
                opdef.testing.check_op(op_type, quick=True)
    else:
        warnings.simplefilter("ignore")
        files = sorted(path for suffix in SUFFIXES for path in folder.glob(f"*/program{suffix}"))
        results = {path.relative_to(folder).as_posix(): replayed(path) for path in files}
        (folder / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
