"""Networks that each release of Paddle exported give its results, also once they are converted to a legacy model."""

import zipfile
from pathlib import PurePath

import pytest

import opdef
from tests.interop.paddle.legacy import arrays, assert_agree
from tests.interop.paddle.record import NETWORKS

with zipfile.ZipFile(NETWORKS) as archive:
    NAMES = sorted({PurePath(name).parent.as_posix() for name in archive.namelist()})


def check(folder, run, takes_empty=True):
    calls = [
        (arrays(feed), list(arrays(feed.with_name(feed.name.replace("feed", "expected"))).values()))
        for feed in sorted(folder.glob("feed*.npz"))
    ]
    calls = [(feed, expected) for feed, expected in calls if takes_empty or all(x.size for x in expected)]
    assert calls
    for feed, expected in calls:
        assert_agree(run(feed), expected, 1e-5)


def runner(program):
    return lambda feed: opdef.Executor(optimize=False).run(program, feed)


def test_every_version_of_the_json_is_among_them(networks):
    headers = {path.read_text()[:70].partition('"version":')[2][0] for path in networks.rglob("model.json")}
    assert headers == set("1234")


@pytest.mark.parametrize("name", NAMES)
def test_gives_paddles_results(name, networks):
    check(networks / name, runner(opdef.load(networks / name)))


@pytest.mark.parametrize("name", ["3.3.1/changes", "3.3.1/exits", "3.3.1/loops"])
def test_a_converted_model_opens_again(name, networks, tmp_path):
    opdef.save(opdef.load(networks / name), tmp_path / "m.pdmodel")
    check(networks / name, runner(opdef.load(tmp_path)))


@pytest.mark.parametrize("name", NAMES)
def test_paddle_runs_a_converted_model(name, networks, paddle, tmp_path):
    opdef.save(opdef.load(networks / name), graph := tmp_path / "m.pdmodel")
    # Its `stack` refuses the empty positions of a `nonzero` that finds nothing.
    check(networks / name, lambda feed: paddle.run(graph, feed, runs=2), takes_empty="selections" not in name)


@pytest.mark.parametrize("release", ["paddle", "paddle3"])
@pytest.mark.parametrize("name", ["classifier", "detector", "recurrent", "loops", "branches", "carries"])
def test_the_predictor_runs_a_converted_model(name, release, networks, request, tmp_path):
    paddle, folder = request.getfixturevalue(release), networks / "3.3.1" / name
    opdef.save(opdef.load(folder), graph := tmp_path / "m.pdmodel")
    check(folder, lambda feed: paddle.predict(graph, feed))
