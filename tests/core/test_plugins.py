"""Plugins are loaded once in a process, so each test starts one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OP = """
import opdef

class Op(opdef.OpMaker, type="{0}"):
    X = opdef.Input("...", dtypes=["float64"])
    Out = opdef.Output("...")

opdef.composite(Op)(lambda X: 2 * X)
"""
DEVICE = """
import array_api_strict as xp
import numpy as np
import opdef
from opdef.ops import negative  # Looks up an op, which loads plugins, before `register` exists.

def register():
    opdef.register_device("toy", xp=xp, to_device=xp.asarray, to_host=np.asarray)

    @opdef.kernel("negative", backend="toy")
    def toy_negative(ctx, X):
        return 0 - X
"""
HALF_DONE = """
import numpy as np
import sound

opdef.register_device("half_done", xp=np, to_device=np.asarray, to_host=np.asarray)
opdef.kernel("negative")(lambda ctx, X: X + 99)
raise RuntimeError("no licence")
"""


def python(site, *arguments, **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(site)]), **variables}
    done = subprocess.run([sys.executable, *arguments], cwd=site, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def script(site, source, **variables):
    return python(site, "-W", "error", "-c", "import opdef\n" + textwrap.dedent(source), **variables)


def install(site, name, source, entry=None):
    (site / f"{name}.py").write_text(source)
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[opdef.plugins]\n{name} = {entry or name}\n")


def test_the_example_installs_and_its_op_is_everywhere(tmp_path):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", tmp_path]
    python(tmp_path, "-m", "pip", "install", *options, ROOT / "examples" / "plugin")
    script(
        tmp_path,
        """
        import sys
        assert "opdef_spd_sqrt" not in sys.modules
        with opdef.program_guard(opdef.Program()) as program:
            root = opdef.ops.spd_sqrt(opdef.constant([[4.0, 99.0], [3.0, 4.0]]), eps=1)
        opdef.save(program, "root.json", fetch_list=[root])
        (value,) = opdef.Executor().run(program, {}, [root])
        assert abs(value @ value - [[5, 3], [3, 5]]).max() < 1e-14
        assert opdef.testing.check_op("spd_sqrt", quick=True).passed["second gradient"]
        """,
    )
    assert "spd_sqrt_0" in python(tmp_path, "-m", "opdef", "run", "root.json").stdout


@pytest.mark.parametrize("first", ["", "import toy"])
def test_a_function_adds_a_device_and_a_kernel(tmp_path, first):
    install(tmp_path, "toy", DEVICE, "toy:register")
    script(
        tmp_path,
        f"""
        {first}
        executor = opdef.Executor("toy")
        with opdef.program_guard(opdef.Program()) as program:
            y = -opdef.data("x", [1], "float64")
        assert "toy_negative" in executor.explain(program, dict(x=[3]), [y])
        assert executor.run(program, dict(x=[3]), [y]) == [-3]
        """,
    )


def test_broken_plugins_are_reported_and_leave_nothing_behind(tmp_path):
    install(tmp_path, "half_done", OP.format("half_done") + HALF_DONE)
    install(tmp_path, "missing", "", "missing:register")
    install(tmp_path, "quits", "raise SystemExit(3)")
    install(tmp_path, "rival", OP.format("eigh"))
    install(tmp_path, "sound", OP.format("doubled"))
    done = script(
        tmp_path,
        """
        import warnings
        import pytest
        with warnings.catch_warnings(record=True, action="always", category=opdef.PluginWarning) as caught:
            assert opdef.ops.doubled(2.0).item() == 4
            assert opdef.ops.negative(2.0).item() == -2
        print(*(warning.message for warning in caught), sep="\\n")
        assert opdef.ops.eigh([[3.0]]).eigenvalues.item() == 3
        assert "half_done" not in dir(opdef.ops)
        pytest.raises(opdef.NotFoundError, opdef.Executor, "half_done")
        """,
    )
    half_done, missing, quits, rival = done.stdout.splitlines()
    assert half_done == "plugin 'half_done' of package half_done (half_done) was left out: RuntimeError: no licence"
    assert "no attribute 'register'" in missing
    assert "SystemExit: 3" in quits
    assert "eigh: this op type is already defined by opdef." in rival


def test_plugins_can_be_switched_off(tmp_path):
    install(tmp_path, "quits", "raise SystemExit(3)")
    script(tmp_path, "opdef.ops.negative(1)", OPDEF_NO_PLUGINS="1")
