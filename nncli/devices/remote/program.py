"""Generates and links the runner. It knows nothing of NNAPI.

It greets with a word for each of `GREETING`, and then answers scripts until its input closes.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.values import INDEX, Index, Pointer, Value
from nncli.compiler.elf.linking import link_executable
from nncli.compiler.image import WORD_BYTES
from nncli.compiler.standalone.cpu_check import add_checks
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.targets import targets_for
from nncli.compiler.targets.arm import AARCH64
from nncli.compiler.targets.x86 import X86_64
from nncli.devices.remote.script import ALIGNMENT, CallWord, Header
from nncli.errors import ResultCode

LENT = (
    *("dlopen", "dlsym", "dlerror", "dlclose", "mkstemp", "write", "close", "unlink"),
    *("clock_gettime", "free", "memcmp", "memcpy", "memset", "snprintf"),
)
"""The functions of the C library that scripts call."""
GREETING = (*LENT, "record", "records", "pid", "targets")
"""`targets` has a bit for each instruction set of the architecture that the CPU has."""
MOST_RECORDS, RECORD_WORDS = 64, 3
RECORDS_BYTES = (1 + MOST_RECORDS * RECORD_WORDS) * WORD_BYTES
"""`records` has a count, and then the arguments of each call to `record`."""

_OTHERS = (
    "_exit",
    "dup2",
    "fcntl",
    "getpid",
    "open",
    "poll",
    "posix_memalign",
    "pthread_create",
    "read",
)
_POLLRDHUP, _F_DUPFD_CLOEXEC = 0x2000, 1030
# A program starts with no arguments and no return address. These pass on the stack pointer.
_FIRST_INSTRUCTIONS = {
    X86_64: bytes.fromhex("4889e7 4883e4f0 6a00"),  # mov %rsp, %rdi; and $-16, %rsp; push $0
    AARCH64: bytes.fromhex("e0030091"),  # mov x0, sp
}


@cache
def runner_program(platform: Platform) -> bytes:
    start = "__libc_init" if platform.name.endswith("-android") else "__libc_start_main"
    module = Module()
    module.declarations.update(f"declare i64 @{name}()" for name in (*LENT, *_OTHERS, start))
    module.add_variable("records", RECORDS_BYTES)
    checks = add_checks(module, platform, targets_for(platform.architecture))
    entry = _entry(start)
    entry.first_instructions = _FIRST_INSTRUCTIONS[platform.architecture]
    module.add(entry, "_start", exported=True)
    functions = {
        "serve": _serve(checks),
        "receive": _transfer("read"),
        "reply": _transfer("write"),
        "make_calls": _make_calls(),
        "record": _record(),
        "watch": _watch(),
    }
    for name, function in functions.items():
        module.add(function, name)
    content = compile_object(module.text(), platform.machine)
    return bytes(link_executable([content], platform.loader, platform.c_libraries))


def _call(code: Function, name: str, *arguments: Pointer | Index) -> Value:
    return code.call(code.symbol(name), *arguments)


def _entry(start: str) -> Function:
    code = Function()
    stack, main = code.pointer_parameter(), code.symbol("serve")
    if start == "__libc_init":  # its last argument lists the program's constructors
        _call(code, start, stack, 0, main, code.symbol("records"))
    else:
        _call(code, start, main, stack.load(), stack + 1, 0, 0, 0, stack)
    return code


def _serve(checks: list[str]) -> Function:
    code = Function()
    # A driver must not read the scripts or print among the replies. Nor may a program that it
    # starts hold them open, which would hide a crash.
    scripts, replies = (
        _call(code, "fcntl", number, _F_DUPFD_CLOEXEC, 0).astype(INDEX) for number in (0, 1)
    )
    null = code.stack(2 * WORD_BYTES, np.uint8)
    for position, byte in enumerate(b"/dev/null\0"):
        (null + position).store(code.index(byte).astype(np.uint8))
    _call(code, "dup2", _call(code, "open", null, 0), 0)
    _call(code, "dup2", 2, 1)
    _call(code, "pthread_create", code.variable(0), 0, code.symbol("watch"), scripts)

    targets = code.index(0)
    for number, check in enumerate(checks):
        targets |= _call(code, check).equals(0).astype(INDEX) << number
    facts = {"pid": _call(code, "getpid").astype(INDEX), "targets": targets}
    greeting = code.stack(len(GREETING) * WORD_BYTES)
    for number, name in enumerate(GREETING):
        (greeting + number).store(facts[name] if name in facts else code.symbol(name).address())
    _call(code, "reply", replies, greeting, len(GREETING) * WORD_BYTES)

    header, allocated = code.stack(len(Header) * WORD_BYTES), code.variable(0)
    with code.forever():
        _call(code, "receive", scripts, header, len(Header) * WORD_BYTES)
        word = {each: (header + each).load() for each in Header}
        sent, zeros = (
            word[Header.SENT_BYTES],
            word[Header.RETURNED_BYTES] + word[Header.SCRATCH_BYTES],
        )
        with code.when(
            ~_call(code, "posix_memalign", allocated, ALIGNMENT, sent + zeros).equals(0)
        ):
            _call(code, "_exit", ResultCode.OUT_OF_MEMORY)
        block = allocated.follow(np.uint8)
        returned = (block + sent).cast(INDEX)
        _call(code, "receive", scripts, block, sent)
        _call(code, "memset", returned, 0, zeros)
        returned.store(block.address())
        for row in code.loop(word[Header.POINTER_COUNT], may_be_empty=True):
            pair = (block + word[Header.POINTERS]).cast(INDEX) + row * 2
            (block + pair.load()).cast(INDEX).store(block.address() + (pair + 1).load())
        _call(code, "make_calls", block + word[Header.CALLS], word[Header.CALL_COUNT])
        _call(code, "reply", replies, returned, word[Header.RETURNED_BYTES])
    return code


def _transfer(function: str) -> Function:
    """Reads or writes all the bytes, or ends the program."""
    code = Function()
    file, start, size = (
        code.index_parameter(),
        code.pointer_parameter(np.uint8),
        code.index_parameter(),
    )
    done = code.variable(0)
    with code.forever() as finished:
        code.jump(finished, done.load() >= size)
        rest = start + done.load(), size - done.load()
        moved = code.call(code.symbol(function), file, *rest, result=INDEX)
        with code.when(moved <= 0):
            _call(code, "_exit", 0)
        done.store(done.load() + moved)
    return code


def _make_calls() -> Function:
    code = Function()
    calls, count = code.pointer_parameter(), code.index_parameter()
    position = code.variable(0)
    with code.forever() as finished:
        code.jump(finished, (number := position.load()) >= count)
        position.store(number + 1)
        call = calls + number * (CallWord.ON_FAILURE + 1)
        for word in code.loop(CallWord.STORED):
            with code.when(((call + CallWord.STORED).load() >> word & 1) > 0):
                (call + word).store((call + word).follow().load())
        arguments = [(call + n).load() for n in range(CallWord.ARGUMENTS, CallWord.STORED)]
        result = code.call((call + CallWord.FUNCTION).follow(), *arguments, result=INDEX)
        kept, on_failure = (call + CallWord.RESULT).follow(), (call + CallWord.ON_FAILURE).load()
        with code.when(~kept.address().equals(0)):
            kept.store(result)
        with code.when((on_failure > 0) & ~result.astype(np.int32).equals(0)):
            (kept + 1).store(number)
            position.store(on_failure)
    return code


def _record() -> Function:
    """A callback for any library: it keeps two integer registers and a floating-point one."""
    code = Function()
    registers = [code.index_parameter(dtype) for dtype in (INDEX, INDEX, np.float64)]
    count = code.symbol("records")
    with code.when(count.load() < MOST_RECORDS):
        for number, value in enumerate(registers):
            (count + 1 + count.load() * RECORD_WORDS + number).cast(value.dtype).store(value)
        count.store(count.load() + 1)
    return code


def _watch() -> Function:
    """A thread that ends the program once its client has gone, even while a driver hangs."""
    code = Function()
    request = code.variable(code.index_parameter() | _POLLRDHUP << 32)  # a `struct pollfd`
    with code.forever(), code.when(_call(code, "poll", request, 1, -1) > 0):
        _call(code, "_exit", 0)
    return code
