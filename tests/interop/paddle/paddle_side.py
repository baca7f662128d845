"""Runs under Paddle's interpreter. Each line on stdin is a call, and each line on stdout its error or null."""

import zlib  # noqa: F401, I001  (Paddle crashes unless this is loaded first.)
import faulthandler
import json
import os
import sys
import traceback
from pathlib import Path

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112  (Paddle 3 then works with legacy graphs.)

import numpy as np
import paddle


def run(prefix, feed, results, runs):
    """Load a model, run it on the arrays in `feed`, and save the outputs of the last run in order."""
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()), np.load(feed) as arrays:
        program, feed_names, fetches = paddle.static.load_inference_model(prefix, executor)
        for _ in range(runs):
            outputs = executor.run(program, {name: arrays[name] for name in feed_names}, fetches, return_numpy=False)
        np.savez(results, *map(np.array, outputs))


def translate(prefix, feed, results):
    """Have Paddle 3 save a legacy model in its own format, and run that."""
    paddle.enable_static()
    program = paddle.static.deserialize_program(Path(f"{prefix}.pdmodel").read_bytes())
    for op in program.global_block().ops:
        op.desc.check_attrs()  # It fills in the defaults.
    with paddle.pir_utils.IrGuard():
        paddle.base.core.serialize_pir_program(paddle.pir.translate_to_pir(program.desc), f"{prefix}.json")
    predict(f"{prefix}.json", feed, results, optimize=False)


def predict(graph, feed, results, optimize=True):
    """As `run`, with the predictor that models are deployed on."""
    weights = Path(graph).with_suffix(".pdiparams")
    config = paddle.inference.Config(graph, str(weights) if weights.exists() else "")
    config.disable_mkldnn()
    config.switch_ir_optim(optimize)
    if paddle.__version__.startswith("3"):
        config.enable_new_ir(graph.endswith(".json"))
        config.enable_new_executor(graph.endswith(".json"))
    predictor = paddle.inference.create_predictor(config)
    with np.load(feed) as arrays:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(arrays[name])
    predictor.run()
    np.savez(results, *(predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()))


def export(prefix, name, options, shape):
    """Save a network of `paddle.vision.models`, or the small one, with random weights."""
    paddle.disable_static()
    paddle.seed(0)
    network = small_network() if name == "small" else getattr(paddle.vision.models, name)(**options)
    norms = [layer for layer in network.sublayers() if hasattr(layer, "_variance")]
    for layer in norms:
        layer.weight.set_value(paddle.uniform(layer.weight.shape, min=0.5, max=1.5))
        layer.bias.set_value(paddle.uniform(layer.bias.shape, min=-0.5, max=0.5))
        layer._momentum = 0.0
    # One step of training mode stores real statistics, without which the input hardly reaches the output.
    network(paddle.randn([4, 3, 64, 64]))
    network.eval()
    paddle.jit.save(network, prefix, [paddle.static.InputSpec(shape, "float32", "image")])


def export_indexing(prefix):
    """Save slices, constants and ops that gained attrs in Paddle 3, with every attr that Paddle has for them."""
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program()):
        x = paddle.static.data("x", [-1, 3, 4, 4], "float32")
        constants = [paddle.assign(np.array(one)) for one in ([2**53 + 1, 2], [True, False], np.float32([0.1, 2]))]
        pooled, _ = paddle.nn.functional.max_pool2d(x, 2, return_mask=True)
        results = [x[:, ::-1], x[:, :, 2::-2], paddle.argsort(x), paddle.cumprod(x, 1), pooled, *constants]
        paddle.static.save_inference_model(prefix, [x], results, paddle.static.Executor(), clip_extra=False)


def small_network():
    nn = paddle.nn
    return nn.Sequential(
        *(nn.Conv2D(3, 4, 3, stride=2, padding=1), nn.BatchNorm2D(4), nn.Hardswish()),
        *(nn.Conv2D(4, 4, 3, groups=4), nn.ReLU(), nn.MaxPool2D(2), nn.AdaptiveAvgPool2D(1)),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(4, 3), nn.Softmax()),
    )


if __name__ == "__main__":
    # Paddle's C++ prints to stdout too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        error = None
        # Some inputs make Paddle hang.
        faulthandler.dump_traceback_later(300 if function == "export" else 60, exit=True)
        try:
            globals()[function](*arguments)
        except Exception:
            error = traceback.format_exc()[-1500:]
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(error), file=answers, flush=True)
