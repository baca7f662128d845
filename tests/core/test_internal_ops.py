"""An internal op can be called, loaded and checked, but is not offered."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.files.reference import reference_pages


@pytest.fixture
def plumbing():
    class Plumbing(opdef.OpMaker, type="plumbing", internal=True):
        """Doubles."""

        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.composite(Plumbing)(lambda X: 2 * X)
    return Plumbing


def test_it_is_called_and_checked_like_any_other(plumbing):
    assert ops.plumbing(np.ones(1)).numpy() == 2
    assert opdef.testing.check_op("plumbing", quick=True).passed["save and load"]


def test_it_is_not_listed_or_suggested(plumbing):
    assert "plumbing" not in dir(ops)
    with pytest.raises(AttributeError) as attribute:
        ops.plumbin  # noqa: B018
    with pytest.raises(opdef.NotFoundError) as appended:
        opdef.Program().append_op("plumbin")
    assert "plumbing" not in f"{attribute.value} {appended.value}"
    pages = reference_pages([plumbing.schema], {})
    assert "| `plumbing` | Doubles." in pages.pop("internal.md")
    assert "plumbing" not in "".join(pages.values())


def test_the_first_releases_plumbing_is_hidden_but_still_exported():
    assert {"check_full_rank", "zero_gradient"} <= set(ops.__all__) - set(dir(ops))
    assert "eigh_grad" in dir(ops)
