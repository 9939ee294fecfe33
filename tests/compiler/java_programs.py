"""Runs Java programs on this machine's JVM, with an Android archive's x86-64 library."""

import io
import os
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.c_programs import X86

PROGRAMS = Path(__file__).with_name("java")
RUN, RESET, RESIZE = range(3)


def require_jdk():
    pytest.importorskip("llvmlite")
    if not (shutil.which("javac") and shutil.which("java")):
        pytest.skip("needs a JDK, to build and run an Android archive")


def run_java(archive, program, folder, *arguments, stdin=b""):
    """`archive` is the .aar file's content, and `program` a source file. Gives what it prints."""
    X86.require()
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    libraries = folder / "jni" / "x86_64"
    if not (libraries / "libc.so").exists():  # Android's name for it
        maps = Path("/proc/self/maps").read_text().split()
        (libraries / "libc.so").symlink_to(next(w for w in maps if w.endswith("/libc.so.6")))
    options = ["-Xcheck:jni", "-XX:TieredStopAtLevel=1", "-classpath", "classes.jar"]
    return subprocess.run(
        ["java", *options, program, *arguments],
        cwd=folder,
        env=os.environ | {"LD_LIBRARY_PATH": str(libraries)},
        input=stdin,
        stdout=subprocess.PIPE,
        check=True,
        timeout=120,
    ).stdout


def run_steps(archive, java_class, steps, expected, folder):
    """A step is its kind and its arguments. `expected` gives the types of every run's outputs.

    Gives those outputs, flat, which are the same with arrays and buffers, and any threads.
    """
    stdin = b""
    for kind, values in steps:
        stdin += struct.pack(">BI", kind, len(values))
        for each in values:
            stdin += struct.pack(">i", each if kind == RESIZE else each.nbytes)
            stdin += b"" if kind == RESIZE else each.tobytes()
    printed = run_java(archive, PROGRAMS / "Steps.java", folder, java_class, stdin=stdin)
    once = printed[: len(printed) // 4]
    assert printed == once * 4
    stream = io.BytesIO(once)
    outputs = [
        np.frombuffer(stream.read(int.from_bytes(stream.read(4))), each.dtype) for each in expected
    ]
    assert not stream.read()
    return outputs
