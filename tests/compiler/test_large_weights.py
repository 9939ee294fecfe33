"""Weights on their way from the pool to a library's files, which LLVM never sees."""

import errno
import io
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.rope import CHUNK_BYTES, Rope
from nncli.compiler.standalone import archive
from nncli.compiler.standalone.data_object import MARK, data_object
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.compiler.standalone.pool import Pool
from nncli.errors import OpFailed


@pytest.mark.parametrize("size", [64, 128, 64 * 1031])
@pytest.mark.parametrize("target", PLATFORMS)
def test_the_data_object_is_what_llvm_would_write(target, size):
    platform, data, module = PLATFORMS[target], MARK.rjust(size, b"\0"), Module()
    module.add_constant("net.weights", data, 64, platform.private_linkage)
    expected = compile_object(module.text(flags=platform.module_flags), platform.machine)
    assert bytes(data_object("net.weights", Rope(data), platform)) == expected
    assert b"-exclude-symbols" not in expected  # most of Windows' linkers refuse it


def test_a_pool_keeps_its_arrays_when_it_moves_to_the_disk():
    rng, pool = np.random.default_rng(0), Pool("data")
    large = rng.integers(0, 1000, (CHUNK_BYTES // 4 + 1, 3), np.int16).T
    arrays = [np.int8([1, 2, 3]), large, np.array(True), np.float16([]), large.copy()]
    offsets = [pool.add(array) for array in arrays]
    content = bytes(pool.content)
    assert offsets[1] == offsets[4] == 64 and len(content) == pool.end
    for array, offset in zip(arrays, offsets, strict=True):
        assert content[offset : offset + array.nbytes] == array.tobytes()


def test_a_full_temporary_folder_is_named(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(OpFailed, match="No space") as refusal:
        Pool("data").add(np.zeros(CHUNK_BYTES + 1, np.uint8))
    assert "TMPDIR" in refusal.value.fix


@pytest.mark.parametrize("form", [archive.gnu_archive, archive.darwin_archive])
@pytest.mark.parametrize("count", [1, 2])
def test_only_an_untouched_archive_is_recognised(form, count):
    members = [
        archive.Member(archive.CODE, Rope(b"code" * 9), ["m_run"]),
        archive.Member(archive.DATA, Rope(b"weights" * 9), ["m.weights"]),
    ]
    content = bytes(form(members[:count]))
    assert archive.is_untouched_archive(io.BytesIO(content), "m_run")
    assert not archive.is_untouched_archive(io.BytesIO(content), "other_run")
    longer = bytes(form([*members, archive.Member("mine.o", Rope(b"mine"), [])]))
    for changed in content[:-1], content + b"\n", content[:-9] + b"?" + content[-8:], longer, b"":
        assert not archive.is_untouched_archive(io.BytesIO(changed), "m_run")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_a_memory_cap_stops_llvm_with_an_error():
    script = """if True:
        import resource
        from nncli.compiler.codegen.llvm import binding, compile_object
        from nncli.compiler.standalone.platforms import PLATFORMS
        text = "".join(
            f"define i32 @f{n}() {{ ret i32 0 }}\\n" for n in range(50_000)
        )
        binding()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**23, -1))
        try:
            compile_object(text, PLATFORMS["aarch64-android"].machine)
        except MemoryError:
            print("refused")
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "refused\n"
