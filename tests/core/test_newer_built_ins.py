"""A built-in that is newer than the first release gives way to a user's op of the same name."""

import copy
import json
import pickle
import sys
import types

import jsonschema
import numpy as np
import pytest

import opdef
from opdef import extend, ops
from opdef.core import first_release, plain_functions, registry
from opdef.files.json_schema import PROGRAM_FILE, schema_files
from tests.backends.dask.chunked import on_chunks
from tests.helpers import gradient, run
from tools.pin_api import promised

# What a later release may add: `spin` doubles, and `spin_thrice` is written with it.
RELEASE = """
import opdef
from opdef import extend, ops
from opdef.core.call import call_named

class Spin(opdef.OpMaker, type="spin", in_place=True):
    X = opdef.Input("...", dtypes=["float64"])
    Out = opdef.Output("...")

@opdef.kernel(Spin)
def spin(ctx, X):
    return 2 * X

class SpinGradOpMaker(opdef.GradOpMaker, op=Spin):
    def apply(self, op):
        return {"X": ops.spin(op.grad("Out"))}

@extend.plain_function
def twirl(x):
    return ops.spin(x)

class SpinThrice(opdef.OpMaker, type="spin_thrice"):
    X = opdef.Input("...", dtypes=["float64"])
    Out = opdef.Output("...")

@opdef.composite(SpinThrice)
def spin_thrice(X):
    return ops.spin(call_named("spin", ops.twirl(X)))
"""
ONE = np.ones(1)


@pytest.fixture
def release():
    module = types.ModuleType("opdef.ops.math.spin")
    exec(RELEASE, vars(module))
    yield module
    del plain_functions.plain_functions["twirl"]
    plain_functions.users_functions.clear()


def declare(op_type="spin", **keywords):
    """A user's op, which multiplies by 5."""

    class Mine(opdef.OpMaker, type=op_type, **keywords):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.kernel(Mine)(lambda ctx, X: 5 * X)
    opdef.composite(Mine)(lambda X: 5 * X)
    return Mine


def program_of(*functions):
    with opdef.program_guard(opdef.Program()) as program:
        x = opdef.data("x", [1], "float64")
        program.fetch_names = [function(x).name for function in functions]
    return program


def results(program):
    return [float(value[0]) for value in opdef.Executor().run(program, {"x": ONE})]


@pytest.mark.parametrize("keywords", [{}, {"replace": True}])
def test_users_get_their_op_and_opdef_keeps_its_own(release, keywords):
    assert run(ops.spin, ONE) == 2
    mine = declare(**keywords)
    assert run(ops.spin, ONE) == gradient(ops.spin, ONE) == ops.spin(ONE).numpy() == 5
    assert run(ops.spin_thrice, ONE) == gradient(ops.spin_thrice, ONE) == ops.spin_thrice(ONE).numpy() == 8
    assert program_of().append_op("spin", {"X": "x"}).schema is mine.schema
    assert not hasattr(ops, "spin_")
    opdef.testing.check_op("spin", quick=True)
    opdef.testing.check_op(release.Spin, quick=True)


def test_the_users_op_stays_if_the_built_in_is_imported_after_it(request):
    declare()
    request.getfixturevalue("release")
    assert (run(ops.spin, ONE), run(ops.spin_thrice, ONE)) == (5, 8)


def test_both_run_side_by_side_on_dask(release):
    declare()
    arguments = on_chunks(lambda x: [ops.spin(x), ops.spin_thrice(x)], np.ones(4), chunks=[2])
    np.testing.assert_array_equal(opdef.Executor(place="dask").run(*arguments), [[5] * 4, [8] * 4])


def test_two_users_still_cannot_share_a_type(release):
    declare()
    with pytest.raises(opdef.InvalidArgumentError, match="already defined by tests"):

        class Other(opdef.OpMaker, type="spin"):
            Out = opdef.Output("2", dtype="float64")


@pytest.mark.parametrize("name", ["twirl", "spin_", "math"])
def test_a_users_op_wins_over_a_newer_function_a_twin_and_a_folder(release, name):
    declare(name)
    assert run(getattr(ops, name), ONE) == 5
    assert run(ops.spin_thrice, ONE) == 8


@pytest.mark.parametrize("name", ["twirl", "spin"])
def test_a_users_function_wins_too(release, name):
    def mine(x):
        return 5 * x

    mine.__name__ = name
    extend.plain_function(mine)
    assert (run(getattr(ops, name), ONE), run(ops.spin_thrice, ONE)) == (5, 8)
    mine.__name__ = "exp"
    with pytest.raises(opdef.InvalidArgumentError, match=r"ops\.exp is already defined"):
        extend.plain_function(mine)


def test_a_file_from_before_the_built_in_gives_the_users_op(request, tmp_path):
    declare()
    opdef.save(program_of(ops.spin), tmp_path / "old.json")
    assert "builtin" not in (tmp_path / "old.json").read_text()
    request.getfixturevalue("release")
    assert results(opdef.load(tmp_path / "old.json")) == [5]


def test_a_file_with_the_built_in_keeps_it_beside_a_users_op(release, tmp_path):
    opdef.save(program_of(ops.spin), tmp_path / "new.json")
    declare()
    assert results(opdef.load(tmp_path / "new.json")) == [2]


def test_a_program_with_both_is_saved_pickled_and_copied(release, tmp_path):
    schema = json.loads(schema_files([release.Spin.schema])[PROGRAM_FILE])
    declare()
    program, path = program_of(ops.spin, release.Spin.call), tmp_path / "both.json"
    opdef.save(program, path)
    jsonschema.validate(json.loads(path.read_text()), schema)
    for other in (program, opdef.load(path), pickle.loads(pickle.dumps(program)), copy.deepcopy(program)):
        assert results(other) == [5, 2]

    registry._schemas["spin"] = release.Spin.schema
    with pytest.raises(opdef.NotFoundError, match=r"no op 'spin' of your own.*import the module"):
        opdef.load(path)


def test_a_built_in_of_a_later_release_is_not_taken_for_the_users_op(release, tmp_path):
    opdef.save(program_of(ops.spin), tmp_path / "later.json")
    declare()
    del registry._newer_built_ins["spin"]
    with pytest.raises(opdef.NotFoundError, match="upgrade opdef"):
        opdef.load(tmp_path / "later.json")


def test_the_reserved_names_are_those_of_the_first_release():
    assert len(first_release.RESERVED_TYPES) == 185
    assert {f"op.{name}" for name in first_release.RESERVED_TYPES} <= promised("ops.json")["$defs"].keys()
    assert plain_functions.plain_functions.keys() >= first_release.RESERVED_FUNCTIONS
    assert sys.modules["opdef.ops.math"] is ops.math


@pytest.mark.parametrize("name", ["fft", "fourier", "erfc", "dropout"])
def test_a_users_op_wins_over_those_that_came_after_the_first_release(name):
    declare(name)
    assert run(getattr(ops, name), ONE) == 5
    assert run(ops.fftn, ONE) == 1
    assert run(ops.gelu, ONE) == pytest.approx(0.8413447460685429)
