"""Building libneuralnetworks.so for the Python that is running."""

import io
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import redirect_stdout
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from nncli.devices.c_interface import CHANNEL_SCALES, OPERAND_DESCRIPTION
from nncli.errors import OpFailed, UnavailableDevice, needs_extra
from nncli.files import write_atomically
from nncli.folders import replacing_own

FILE_NAME = "libneuralnetworks.so"
MODULE = "_nncli_neuralnetworks"
STRUCTS = OPERAND_DESCRIPTION.declaration + CHANNEL_SCALES.declaration

# A Python host may run in another environment, such as PyTorch's. Its own packages come first.
FIND_NNCLI = """
import importlib.util, site
if not all(map(importlib.util.find_spec, ["nncli", "_cffi_backend"])):
    for folder in {folders!r}:
        site.addsitedir(folder)
import _cffi_backend, nncli.capi
"""
ATTACH = """
from {module} import ffi
from nncli.capi.interface import attach
attach(ffi, {fingerprint})
"""


def build(folder: Path) -> Path:
    """Writes the library into the folder, and gives its path."""
    if sys.platform != "linux":
        raise UnavailableDevice(f"{FILE_NAME} can be built only on Linux")
    command = [*_compiler(), "-shared", "-fPIC", "-O1", "-pthread", "-fvisibility=hidden"]
    # Python's limited API has no way to configure the interpreter.
    command += ["-D_CFFI_NO_LIMITED_API"]
    # Python cannot be unloaded, so neither can the library.
    command += [f"-Wl,-soname,{FILE_NAME}", "-Wl,-z,nodelete"]
    python = _python_flags()
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "library.c"), Path(scratch, FILE_NAME)
        source.write_text(_source(), "utf-8")
        command += [str(source), "-o", str(built), *python, "-ldl"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode or not built.exists():
            raise OpFailed(f"{command[0]} could not build the library:\n{result.stderr[-2000:]}")
        with (
            replacing_own(folder, [FILE_NAME], lambda name: _is_ours(folder / name)),
            write_atomically(folder / FILE_NAME) as file,
        ):
            file.write(built.read_bytes())
    return folder / FILE_NAME


def _is_ours(library: Path) -> bool:
    return MODULE.encode() in library.read_bytes()


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CC names {named[0]}, which was not found" if named else "none was found"
    raise UnavailableDevice(
        f"building {FILE_NAME} needs a C compiler, but {missing}",
        "install gcc or clang: `apt install gcc` on Debian and Ubuntu, `dnf install gcc` on Fedora",
    )


def _python_flags() -> list[str]:
    headers = Path(sysconfig.get_path("include"))
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    folders = Path(sysconfig.get_config_var("LIBDIR") or ""), Path(sys.base_prefix, "lib")
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    places = (folder / inside / name for folder in folders for inside in ("", multiarch))
    libpython = next(filter(Path.exists, places), None)
    if libpython is None or not (headers / "Python.h").exists():
        raise UnavailableDevice(
            f"building {FILE_NAME} needs this Python's {'Python.h' if libpython else name}",
            "`apt install python3-dev` on Debian and Ubuntu, `dnf install python3-devel` on "
            "Fedora; a Python from source must be configured with --enable-shared",
        )
    return [f"-I{headers}", str(libpython), "-Xlinker", f"-rpath={libpython.parent}"]


def _source() -> str:
    with needs_extra("capi", "the C library"):
        import cffi
    from nncli.capi import interface

    specs = [find_spec(package) for package in ("nncli", "cffi", "numpy")]
    homes = (str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin)
    find_nncli = FIND_NNCLI.format(folders=list(dict.fromkeys(homes)))
    attach = ATTACH.format(module=MODULE, fingerprint=interface.fingerprint())
    parts = [
        f"#define EXECUTABLE {_c_string(sys.executable)}",
        f"#define FIND_NNCLI {_c_string(find_nncli)}",
        f"#define ATTACH {_c_string(attach)}",
        resources.files("nncli.capi").joinpath("start.c").read_text("utf-8"),
        STRUCTS,
        interface.wrappers(),
    ]
    builder = cffi.FFI()
    builder.cdef(STRUCTS + interface.callbacks())
    builder.set_source(MODULE, "\n".join(parts))
    source = io.StringIO()
    with redirect_stdout(io.StringIO()):  # cffi prints the file's name
        builder.emit_c_code(source)
    return source.getvalue()


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
