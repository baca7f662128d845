import runpy
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

import opdef
from tests.backends.lanes import generated_ops

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "denoise.py"))


def test_the_astronaut_reaches_pytorchs_psnr_on_the_tuned_path(tmp_path, capsys):
    EXAMPLE["main"](out=tmp_path / "out.png")
    printed = capsys.readouterr().out
    assert "20.0 dB before, 28.4 dB after" in printed
    assert "261,121" in printed
    image = np.zeros((512, 512, 3))
    program = opdef.function(EXAMPLE["descend"]).program(image, image)
    plan = opdef.Executor().explain(program, {"estimate": image, "noisy": image})
    assert {"eigh", "check_spectral_gradient"} <= generated_ops(plan)
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (1024, 512)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16"])
def test_a_photograph_in_any_mode(tmp_path, mode):
    grey = np.array([[0, 51, 102], [153, 204, 255]], "uint8")
    image = Image.fromarray(grey.astype("uint16") * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / "in.tiff")
    np.testing.assert_allclose(EXAMPLE["read_photograph"](tmp_path / "in.tiff"), np.dstack([grey / 255] * 3))


@pytest.mark.parametrize("name", ["missing.png", __file__])
def test_what_is_no_photograph_is_refused(name):
    with pytest.raises(typer.BadParameter, match=Path(name).name):
        EXAMPLE["read_photograph"](Path(name))
