import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.optim import SGD, Adam, Momentum
from tests.helpers import random


def torch_sgd(lr, momentum=0.0, nesterov=False, weight_decay=0.0):
    buffer = None

    def update(p, g):
        nonlocal buffer
        g = g + weight_decay * p
        buffer = g if buffer is None else momentum * buffer + g
        return p - lr * (g + momentum * buffer if nesterov else buffer)

    return update


def torch_adam(lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    m = v = t = 0

    def update(p, g):
        nonlocal m, v, t
        g, t = (g + weight_decay * p).view(float), t + 1
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g**2
        return (p.view(float) - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)).view(p.dtype)

    return update


def least_squares(optimizer, start):
    """The mean over a batch of |x @ w - 1|², and its step."""
    with opdef.program_guard(opdef.Program()) as program:
        x = opdef.data("x", ["B", len(start)], start.dtype)
        loss = ops.sum(abs(x @ opdef.parameter("w", start) - 1) ** 2) / x.shape[0]
    return program, loss, optimizer.minimize(loss)


def snapshot(scope):
    return {name: (value.dtype, value.tobytes()) for name, value in scope.items()}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("optimizer", "reference", "options"),
    [
        (SGD, torch_sgd, {}),
        (SGD, torch_sgd, {"weight_decay": 0.3}),
        (Momentum, torch_sgd, {"momentum": 0.9}),
        (Momentum, torch_sgd, {"momentum": 0.5, "nesterov": True, "weight_decay": 0.3}),
        (Adam, torch_adam, {}),
        (Adam, torch_adam, {"betas": (0.0, 0.7), "eps": 0.1, "weight_decay": 0.3}),
    ],
)
def test_steps_follow_pytorchs_formulas(rng, dtype, optimizer, reference, options):
    start = random(rng, 3, dtype)
    program, _, step = least_squares(optimizer(0.05, **options), start)
    executor, update, w = opdef.Executor(), reference(0.05, **options), start.astype(np.result_type(dtype, float))
    tolerance = 20 * np.finfo(dtype).eps
    for size in (4, 4, 2, 4, 4):
        x = random(rng, (size, 3), dtype)
        (loss,) = executor.run(program, {"x": x}, [step])
        np.testing.assert_allclose(loss, np.mean(abs(x @ w - 1) ** 2), rtol=tolerance)
        w = update(w, 2 * x.conj().T @ (x @ w - 1) / size)
        assert executor.scope["w"].dtype == dtype
        np.testing.assert_allclose(executor.scope["w"], w, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_keeps_its_state_in_float32(dtype):
    # In float16 both the squared gradient and eps would be 0.
    with opdef.program_guard(opdef.Program()) as program:
        step = Adam(0.25).minimize(ops.sum(opdef.parameter("w", np.ones(2, dtype)) * np.array([1e-4, 0], dtype)))
    executor = opdef.Executor()
    executor.run(program, {}, [step])
    assert (executor.scope["w"].tolist(), executor.scope["w"].dtype) == ([0.75, 1], dtype)
    assert executor.scope["w@rms"].dtype == "float32"


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e36), ("complex64", 1e25), ("float64", 1e300)])
def test_adam_steps_alike_where_the_squared_gradient_overflows(rng, dtype, scale):
    with opdef.program_guard(opdef.Program()) as program:
        w = opdef.parameter("w", np.zeros(3, dtype))
        step = Adam(0.1).apply_gradients([(w, opdef.data("g", [3], dtype))])
    executor, update, expected = opdef.Executor(), torch_adam(0.1, eps=0), np.zeros(3, np.result_type(dtype, float))
    for g in random(rng, (4, 3), dtype):
        executor.run(program, {"g": g * scale}, [step])
        expected = update(expected, g)
    np.testing.assert_allclose(executor.scope["w"], expected, atol=20 * np.finfo(dtype).eps)


def test_parameters_of_mixed_dtypes_all_see_each_others_old_values():
    with opdef.program_guard(opdef.Program()) as program:
        a, b, c = opdef.parameter("a", np.float32(2)), opdef.parameter("b", 3.0), opdef.parameter("c", 5 + 0j)
        step = SGD(1).minimize((a * b * c).real)
    executor = opdef.Executor()
    assert executor.run(program, {}, [step, a]) == [30, 2]
    assert dict(executor.scope) == {"a": 2 - 15, "b": 3 - 10, "c": 5 - 6}


def test_a_run_that_does_not_fetch_the_step_trains_nothing(rng):
    program, loss, step = least_squares(Adam(0.1), random(rng, 3))
    executor, feed = opdef.Executor(), {"x": random(rng, (4, 3))}
    executor.run(program, feed, [step])
    before = snapshot(executor.scope)
    executor.run(program, feed, [loss, "w@GRAD", "w", "w@moment1"])
    executor.explain(program, feed, [step])
    assert snapshot(executor.scope) == before
    executor.run(program, feed, [step, loss, step])
    assert executor.scope["w@step"] == 2


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_run_that_fails_after_the_updates_leaves_the_scope_as_it_was(rng, steps_before):
    program, _, step = least_squares(Adam(0.1), random(rng, 3))
    with opdef.program_guard(program):
        late = ops.take(step[None], opdef.data("index", [], "int64"))
    executor, x = opdef.Executor(), random(rng, (4, 3))
    for _ in range(steps_before):
        executor.run(program, {"x": x, "index": 0}, [late])
    before = snapshot(executor.scope)
    with pytest.raises(opdef.InvalidArgumentError, match="out of range"):
        executor.run(program, {"x": x, "index": 1}, [late])
    assert snapshot(executor.scope) == before
    assert executor.scope.get("w@step", 0) == steps_before


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("optimizer", [SGD(0.05), Momentum(0.05), Adam(0.05, weight_decay=0.1)], ids=type)
def test_saving_and_loading_with_the_scope_resumes_exactly(rng, tmp_path, optimizer, dtype):
    program, _, step = least_squares(optimizer, random(rng, 3, dtype))
    executor, batches = opdef.Executor(), random(rng, (6, 4, 3), dtype)
    for x in batches[:3]:
        executor.run(program, {"x": x}, [step])
    opdef.save(program, tmp_path / "checkpoint.json", fetch_list=[step], scope=executor.scope)
    loaded, resumed = opdef.load(tmp_path / "checkpoint.json"), opdef.Executor()
    for x in batches[3:]:
        assert resumed.run(loaded, {"x": x}) == executor.run(program, {"x": x}, [step])
    assert snapshot(resumed.scope) == snapshot(executor.scope)


@pytest.mark.parametrize(
    ("x", "lr", "culprit"),
    [
        (-1.0, 0.1, r"sqrt: .*from finite inputs\n  built at test_optim.py.*ops.sqrt"),
        (0.0, 0.1, r"divide: .*from finite inputs\n  in the gradient of sqrt, built at test_optim.py"),
        (4.0, 1e308, r"sgd: .*from finite inputs\n  built at test_optim.py.*minimize"),
    ],
)
def test_check_nan_inf_names_the_first_op_that_made_a_non_finite_value(x, lr, culprit):
    with opdef.program_guard(opdef.Program()) as program:
        root = ops.sqrt(opdef.parameter("w", 1.0) * opdef.data("x", [], "float64"))
        step = SGD(lr).minimize(ops.exp(root) + 1)
    executor = opdef.Executor()
    executor.scope["w"] = 1.0
    with opdef.flags(check_nan_inf=True), pytest.raises(opdef.PreconditionNotMetError, match=f"^{culprit}"):
        executor.run(program, {"x": x}, [step])
    assert dict(executor.scope) == {"w": 1}


def test_the_learning_rate_can_be_fed():
    with opdef.program_guard(opdef.Program()) as program:
        step = SGD(opdef.data("lr", [])).minimize(opdef.parameter("w", 1.0) * 2)
    executor = opdef.Executor()
    for lr in (0.5, 0.125):
        executor.run(program, {"lr": lr}, [step])
    assert executor.scope["w"] == 1 - 1 - 0.25


def test_two_optimisers_train_their_own_lists_and_keep_their_own_state():
    with opdef.program_guard(opdef.Program()) as program:
        a, b = opdef.parameter("a", 1.0), opdef.parameter("b", 1.0)
        first, second = Momentum(1.0).minimize(a + b, [a]), Momentum(1.0).minimize(2 * (a + b))
    executor = opdef.Executor()
    executor.run(program, {}, [first])
    assert (executor.scope["a"], executor.scope["b"]) == (0, 1)
    executor.run(program, {}, [second])
    assert (executor.scope["a"], executor.scope["b"]) == (-2, -1)
    with pytest.raises(opdef.InvalidArgumentError, match="two ops in one run update parameter 'a'"):
        executor.run(program, {}, [first, second])


def test_gradients_can_be_changed_before_they_are_applied():
    with opdef.program_guard(opdef.Program()) as program:
        pairs = opdef.append_backward(ops.sum(opdef.parameter("w", [0.0, 0.0]) * [100, 0.5]))
        step = SGD(1).apply_gradients([(parameter, ops.clip(gradient, -1, 1)) for parameter, gradient in pairs])
    executor = opdef.Executor()
    executor.run(program, {}, [step])
    assert executor.scope["w"].tolist() == [-1, -0.5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD(-0.1), "SGD: lr must be a finite number of at least 0"),
        (lambda: SGD(np.nan), "SGD: lr must be"),
        (lambda: SGD("0.1"), "SGD: lr must be"),
        (lambda: SGD(True), "SGD: lr must be"),
        (lambda: SGD(0.1, weight_decay=-1), "SGD: attr weight_decay cannot be -1"),
        (lambda: Momentum(0.1, 1.0), "Momentum: attr momentum cannot be 1.0"),
        (lambda: Adam(betas=(0.9, 1.0)), "Adam: attr betas cannot be"),
        (lambda: Adam(eps=0), "Adam: attr eps cannot be 0"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(opdef.InvalidArgumentError, match=f"{message}.*\n  built at test_optim.py"):
        make()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda w, x, loss: Adam(x).minimize(loss), r"LearningRate must have shape \[\]"),
        (lambda w, x, loss: Adam().minimize(loss, []), "nothing to train"),
        (lambda w, x, loss: Adam().apply_gradients([(w, x)]), "Grad must have shape"),
        (lambda w, x, loss: Adam().apply_gradients([(x, x)]), "of kind data"),
        (lambda w, x, loss: Adam().apply_gradients([w]), r"\(parameter, gradient\) pairs"),
    ],
)
def test_a_refused_call_leaves_the_program_unchanged(attempt, message):
    with opdef.program_guard(opdef.Program()) as program:
        w, x = opdef.parameter("w", 1.0), opdef.data("x", [2], "float64")
        loss = ops.sum(w * x)
    before = str(program), list(program.global_block().vars)
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        attempt(w, x, loss)
    assert (str(program), list(program.global_block().vars)) == before


def test_a_loss_without_parameters_is_refused():
    with opdef.program_guard(opdef.Program()), pytest.raises(opdef.InvalidArgumentError, match="nothing to train"):
        SGD(0.1).minimize(opdef.data("x", []))
