"""Compiles Java with the JDK on this machine."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from nncli.errors import OpFailed, shortened

# Every version of Android's build tools reads Java 8.
OPTIONS = "--release", "8", "-Xlint:-options", "-proc:none", "-parameters", "-encoding", "UTF-8"
NEEDS_JDK = "install a JDK of version 9 or later, or set JAVA_HOME to Android Studio's jbr folder"


def find_javac() -> str:
    home = os.environ.get("JAVA_HOME")
    found = (home and shutil.which("javac", path=Path(home, "bin"))) or shutil.which("javac")
    if not found:
        raise OpFailed("an Android archive needs javac, which was not found", NEEDS_JDK)
    return os.path.abspath(found)  # noqa: PTH100 (a link may depend on its own name)


def compile_class(javac: str, name: str, source: str) -> dict[str, bytes]:
    """The class files, by their paths in a jar."""
    with TemporaryDirectory(prefix="nncli-") as folder:
        Path(folder, f"{name}.java").write_text(source, "utf-8")
        (classes := Path(folder, "classes")).mkdir()
        command = [javac, *OPTIONS, "-classpath", "classes", "-d", "classes", f"{name}.java"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        except OSError as error:
            raise OpFailed(f"cannot start {javac}: {error.strerror}", NEEDS_JDK) from error
        paths = sorted(path.relative_to(classes).as_posix() for path in classes.rglob("*.class"))
        if done.returncode or not paths:
            said = (done.stderr + done.stdout).decode(errors="replace").strip().partition("\n")[0]
            fix = "" if said.startswith(f"{name}.java:") else NEEDS_JDK
            raise OpFailed(f"{javac} failed: {shortened(said, 200)}", fix)
        return {path: (classes / path).read_bytes() for path in paths}
