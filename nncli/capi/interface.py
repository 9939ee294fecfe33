"""All the exported functions: their C source, and attaching them to the built library."""

import zlib
from importlib import import_module
from typing import Any

from nncli.capi import messages
from nncli.capi.abi import EXPORTS, Export

MODULES = ("devices", "memory", "models", "compilations", "descriptors", "events", "executions")


def exports() -> list[Export]:
    for module in MODULES:
        import_module(f"nncli.capi.{module}")
    return sorted(EXPORTS, key=lambda function: function.name)


def callbacks() -> str:
    """Declares each function's Python half, for cffi."""
    return "".join(f'extern "Python" {_prototype(f, "python_")};\n' for f in exports())


def wrappers() -> str:
    """The C source of each export, which starts Python and then calls its Python half."""
    sources = []
    for function in exports():
        arguments = ", ".join(f"a{n}" for n in range(len(function.parameters)))
        call = f"python_{function.name}({arguments})"
        if function.result == "void":
            body = f"if (ready(NULL)) {call};"
        else:
            failure = "OP_FAILED" if function.result == "int" else "0"
            body = f"return ready(__func__) ? {call} : {failure};"
        sources.append(f"static {_prototype(function, 'python_')};")
        sources.append(f"EXPORTED {_prototype(function)} {{ {body} }}")
    return "\n".join(sources)


def _prototype(function: Export, prefix: str = "") -> str:
    listed = ", ".join(f"{p.ctype.spelling} a{n}" for n, p in enumerate(function.parameters))
    return f"{function.result} {prefix}{function.name}({listed or 'void'})"


def fingerprint() -> int:
    return zlib.crc32(callbacks().encode())


def attach(ffi: Any, built_for: int) -> None:
    """The library calls this as it starts."""
    if built_for != fingerprint():
        raise ImportError("the library was built by another version of nncli")
    messages.show_runtime_warnings()
    for function in exports():
        ffi.def_extern(f"python_{function.name}")(function.entry_point())
