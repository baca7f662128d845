"""Processes that save and load one path together, or stop in the middle of a save."""

import errno
import itertools
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdef

fcntl = pytest.importorskip("fcntl")
ROOT = Path(__file__).parent.parent.parent


@pytest.fixture(params=["model.json", "model.pdmodel"])
def path(request, tmp_path):
    save_version(tmp_path / request.param, 0)
    return tmp_path / request.param


def save_version(path, number):
    """The number is both in the graph, as a name, and in the weights."""
    with opdef.program_guard(opdef.Program()) as program:
        result = -opdef.parameter(f"w{number}", np.full(1000, number, "float32"))
    opdef.save(program, path, result)


def version_in(path):
    program = opdef.load(path)
    (name,) = [name for name, variable in program.global_block().vars.items() if variable.kind == "parameter"]
    np.testing.assert_array_equal(opdef.Executor().run(program)[0], np.full(1000, -int(name[1:])))
    return int(name[1:])


def start(script, *arguments):
    imports = f"import os, sys\nfrom {__name__} import save_version, version_in\n"
    command = [sys.executable, "-c", imports + script, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


SAVE_ON_REQUEST = """
for line in sys.stdin:
    for number in line.split():
        save_version(sys.argv[1], int(number))
    print("saved", flush=True)
"""


def test_two_saves_leave_one_whole_version(path):
    with start(SAVE_ON_REQUEST, path) as first, start(SAVE_ON_REQUEST, path) as second:
        for new in range(1, 60):
            numbers = version_in(path), new
            for saver, number in zip((first, second), numbers, strict=True):
                print(number, file=saver.stdin, flush=True)
            assert first.stdout.readline() == second.stdout.readline() == "saved\n"
            assert version_in(path) in numbers
            assert len(list(path.parent.iterdir())) == 2


def test_loads_between_the_saves_of_others_get_whole_versions(path):
    script = "for number in range(1, 150): save_version(sys.argv[1], number)"
    seen = set()
    with start(script, path) as first, start(script, path) as second:
        while first.poll() is None or second.poll() is None:
            seen.add(version_in(path))
    assert first.returncode == second.returncode == 0
    assert len(seen) > 2
    assert len(list(path.parent.iterdir())) == 2


def before_call(monkeypatch, owner, name, position, action):
    """Run `action` once, ahead of the call with that position. The list that is returned tells whether it ran."""
    original, calls, ran = getattr(owner, name), itertools.count(), []

    def hooked(*args, **kwargs):
        if next(calls) == position:
            ran.append(True)
            action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, hooked)
    return ran


@pytest.mark.parametrize("opening", [0, 1], ids=["graph", "weights"])
def test_a_save_just_before_a_load_opens_a_file(path, monkeypatch, opening):
    ran = before_call(monkeypatch, Path, "open", opening, lambda: save_version(path, 1))
    assert version_in(path) == 1
    assert ran


def test_a_save_that_is_killed_at_any_rename_leaves_one_whole_version(path):
    script = """
import itertools
version_in(sys.argv[1])
for line in sys.stdin:
    if not os.fork():
        renames = itertools.count()
        sys.addaudithook(lambda event, _: event == "os.rename" and next(renames) == int(line) and os._exit(9))
        save_version(sys.argv[1], 1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
    with start(script, path) as saver:
        for position in itertools.count():
            print(position, file=saver.stdin, flush=True)
            if int(saver.stdout.readline()) == 0:
                break
            assert version_in(path) in (0, 1)
            save_version(path, 0)
            assert version_in(path) == 0
    assert position >= 2
    assert version_in(path) == 1


@pytest.mark.parametrize("position", [0, 1])
def test_a_signal_handler_may_save_in_the_middle_of_a_save(path, monkeypatch, position):
    def save_and_exit():
        save_version(path, 2)
        sys.exit()

    before_call(monkeypatch, Path, "replace", position, save_and_exit)
    with pytest.raises(SystemExit):
        save_version(path, 1)
    assert version_in(path) == 2


def test_each_rename_reaches_the_disk_before_the_next_change(path, monkeypatch):
    events = []
    fsync, replace, unlink = os.fsync, Path.replace, Path.unlink

    def noting_fsync(descriptor):
        events.append("folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file")
        fsync(descriptor)

    def noting_unlink(file, **options):
        events.extend(["remove"] * (file.suffix == ".npz"))
        unlink(file, **options)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(Path, "replace", lambda file, target: (replace(file, target), events.append("rename")))
    monkeypatch.setattr(Path, "unlink", noting_unlink)
    save_version(path, 1)
    commit = ["rename", "folder"] * 2 + ["remove"] if path.suffix == ".json" else ["rename", "folder"] * 4
    assert events == ["file", "file", *commit]


def test_a_file_system_without_locks_takes_saves(path, monkeypatch):
    def flock(descriptor, operation):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    save_version(path, 1)
    assert version_in(path) == 1
    assert len(list(path.parent.iterdir())) == 2
