"""Short ways to ask an eager tape."""

import pytest

import opdef
from opdef import gradients


def gradient(target, source):
    return gradients(target, source)[0].numpy().tolist()


def refused(op_type):
    return pytest.raises(opdef.PreconditionNotMetError, match=f"^{op_type}: its gradient needs")
