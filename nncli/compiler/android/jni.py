"""The Java class's native methods: those of an instance, whose words are a direct buffer."""

from __future__ import annotations

import numpy as np

from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.values import INDEX, Pointer
from nncli.compiler.standalone.instances import Method, add_methods
from nncli.compiler.standalone.objects import Interface
from nncli.compiler.targets.target import Target
from nncli.errors import ResultCode

GET_DIRECT_BUFFER_ADDRESS = 230  # in JNI's table of functions


def add_native_methods(
    module: Module, interface: Interface, target: Target, java_class: str
) -> list[str]:
    """Returns their symbols. `java_class` includes its package."""
    prefix = "Java_" + java_class.replace("_", "_1").replace(".", "_") + "_native"
    symbols = add_methods(module, interface, target, prefix, _NativeMethod)
    module.add(_locate(interface), f"{prefix}Locate", exported=True)
    return [*symbols, f"{prefix}Locate"]


class _NativeMethod(Method):
    def words_parameter(self) -> Pointer:
        self._env, _class = self.pointer_parameter(), self.pointer_parameter()
        return self.buffer_parameter()

    def buffer_parameter(self) -> Pointer:
        function = (self._env.follow() + GET_DIRECT_BUFFER_ADDRESS).follow()
        call = f"call ptr {function.name}({self._env}, {self.pointer_parameter()})"
        start = Pointer(self, self.assign(call), INDEX)
        self.leave_if(start.address().equals(0), ResultCode.UNEXPECTED_NULL)
        return start


def _locate(interface: Interface) -> Method:
    """Writes a buffer's address into the argument of this number."""
    code = _NativeMethod(interface)
    number = code.index_parameter(np.int32).astype(INDEX)
    start = code.buffer_parameter()
    (code.arguments + number).store(start.address())
    return code
