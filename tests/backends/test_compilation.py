"""When Numba is loaded, what happens without it, and what a bad compile cache costs."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

EIGH = """
import sys
{prelude}
import numpy as np
import opdef

x = np.random.default_rng(0).standard_normal(({count}, 3, 3))
with opdef.program_guard(opdef.Program()) as program:
    a = opdef.data("a", x.shape, x.dtype)
    w, v = opdef.ops.eigh(a @ a.mT)
    (gradient,) = opdef.gradients(w, [a])
np.testing.assert_allclose(opdef.Executor().run(program, {{"a": x}}, [gradient])[0], 2 * x, atol=1e-12)
assert not sys.modules.get("numba")
"""


@pytest.mark.parametrize(("prelude", "count"), [("", 100), ("sys.modules['numba'] = None", 20000)])
def test_a_first_small_result_does_not_load_numba_and_a_large_one_does_not_need_it(prelude, count):
    subprocess.run([sys.executable, "-W", "error", "-c", EIGH.format(prelude=prelude, count=count)], check=True)


def triple(x):
    return 3 * x + 1


@pytest.fixture
def compile_anew(tmp_path, monkeypatch):
    """Gets `triple` as a new process would, checks it, and says whether it came from the cache."""
    numba = pytest.importorskip("numba")
    from opdef.backends.cpu.simd import compiler

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def came_from_disk():
        kernel = compiler._compile.__wrapped__(triple, (numba.int64,), from_python=True)
        assert kernel(14) == 43
        return bool(kernel.stats.cache_hits)

    return came_from_disk


def with_a_flipped_bit(contents):
    at = contents.index(b"ELF" if b"ELF" in contents else b"triple") + 100
    return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-100], lambda data: data[::-1], with_a_flipped_bit]
)
def test_a_damaged_file_is_compiled_again_and_replaced(compile_anew, tmp_path, damage):
    assert [compile_anew(), compile_anew()] == [False, True]
    (path,) = (tmp_path / "opdef").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compile_anew(), compile_anew()] == [False, True]


def test_a_change_to_any_source_file_makes_the_cache_stale(compile_anew, monkeypatch):
    compile_anew()
    monkeypatch.setattr("opdef.backends.cpu.simd.disk_cache._sources_digest", lambda folder: b"other")
    assert [compile_anew(), compile_anew()] == [False, True]


def test_a_cache_folder_that_cannot_be_made(compile_anew, tmp_path):
    (tmp_path / "opdef").write_text("a file in the way")
    assert [compile_anew(), compile_anew()] == [False, False]


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_is_still_read(compile_anew, tmp_path, monkeypatch, code):
    def refuse(path, contents):
        raise OSError(code, "refused")

    # File modes would not stop a test that runs as root.
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", refuse)
        assert [compile_anew(), compile_anew()] == [False, False]
    assert not list((tmp_path / "opdef").iterdir())
    compile_anew()
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert compile_anew()


def test_the_next_folder_is_used_when_the_installation_is_read_only(compile_anew, tmp_path, monkeypatch):
    (tmp_path / "installed").write_text("a file in the way")
    folders = [tmp_path / "installed" / "__pycache__", tmp_path / "home"]
    monkeypatch.setattr("opdef.backends.cpu.simd.disk_cache.cache_folders", lambda: folders)
    assert [compile_anew(), compile_anew()] == [False, True]


@pytest.mark.parametrize(
    "name",
    [
        "compiler.CompileResult._rebuild",
        "compiler.CompileResult._reduce",
        "serialize.dumps",
        "caching.NullCache",
    ],
)
def test_without_a_private_name_of_numba_only_time_is_lost(compile_anew, monkeypatch, name):
    monkeypatch.delattr(f"numba.core.{name}")
    monkeypatch.delitem(sys.modules, "opdef.backends.cpu.simd.disk_cache", raising=False)
    monkeypatch.delattr("opdef.backends.cpu.simd.disk_cache", raising=False)
    assert [compile_anew(), compile_anew()] == [False, False]
