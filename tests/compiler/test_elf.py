"""Shared libraries from our linker, read by readelf, loaded by glibc, and compared with LLD's."""

import re
import shutil
import subprocess

import pytest

from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.elf.linking import link_shared
from nncli.compiler.elf.relocations import CALL26, PAGE, PC32, relocate
from nncli.compiler.targets.target import Machine
from nncli.errors import OpFailed
from tests.compiler.c_programs import X86, System

pytest.importorskip("llvmlite")

ARCHITECTURES = ["x86_64", "aarch64"]
HARDENED = """
attributes #0 = { uwtable "branch-target-enforcement" }
!llvm.module.flags = !{!0}
!0 = !{i32 8, !"branch-target-enforcement", i32 1}
"""
SUM = """
@byte = internal constant i8 1
@short = internal constant i16 20
@word = internal constant i32 300
@long = internal constant i64 4000
@vector = internal constant <4 x i32> <i32 1, i32 50000, i32 3, i32 4>
define i64 @sum() #0 {
  %a = load volatile i8, ptr @byte
  %b = load volatile i16, ptr @short
  %c = load volatile i32, ptr @word
  %d = load volatile i64, ptr @long
  %v = load volatile <4 x i32>, ptr @vector
  %e = extractelement <4 x i32> %v, i32 1
  %a1 = zext i8 %a to i32
  %b1 = zext i16 %b to i32
  %s1 = add i32 %a1, %b1
  %s2 = add i32 %s1, %c
  %s3 = add i32 %s2, %e
  %s4 = zext i32 %s3 to i64
  %s5 = add i64 %s4, %d
  ret i64 %s5
}
"""
CALLER = """
declare i64 @sum()
define i64 @twice() #0 {
  %once = call i64 @sum()
  %again = tail call i64 @sum()
  ret i64 %again
}
"""
IMPORTER = """
@text = internal constant [6 x i8] c"seven\\00"
@table = internal constant [2 x ptr] [ptr @strlen, ptr getelementptr (i8, ptr @text, i64 1)]
@calls = internal global i64 0
declare i64 @strlen(ptr)
declare i64 @scaled(i64, ptr)
define i64 @lengths() #0 {
  %f = load volatile ptr, ptr @table
  %t = load volatile ptr, ptr getelementptr (ptr, ptr @table, i64 1)
  %four = call i64 %f(ptr %t)
  %five = call i64 @strlen(ptr @text)
  %both = add i64 %four, %five
  %result = call i64 @scaled(i64 %both, ptr @sum)
  ret i64 %result
}
define i64 @count() #0 {
  %before = atomicrmw add ptr @calls, i64 1 seq_cst
  ret i64 %before
}
"""
FIRST = SUM + IMPORTER
SECOND = """
declare i32 @backtrace(ptr, i32)
define i64 @scaled(i64 %x, ptr %f) #0 {
  %factor = call i64 %f()
  %y = mul i64 %x, %factor
  ret i64 %y
}
define i32 @depth(ptr %frames) #0 {
  %n = notail call i32 @backtrace(ptr %frames, i32 32)
  ret i32 %n
}
"""
EXPORTS = ["sum", "lengths", "count", "depth"]
PROGRAM = """
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>
int main(void) {
  void *library = dlopen("./libtwo.so", RTLD_NOW), *frames[32];
  if (!library) return puts(dlerror());
  long (*sum)(void) = dlsym(library, "sum"), (*lengths)(void) = dlsym(library, "lengths");
  long (*count)(void) = dlsym(library, "count");
  int (*depth)(void **) = dlsym(library, "depth");
  count();
  printf("%ld %ld %ld %d", sum(), lengths(), count(), dlsym(library, "scaled") == NULL);
  printf(" %d", depth(frames) - backtrace(frames, 32));
}
"""


def compiled(architecture, *texts):
    machine = Machine(architecture, "generic", triple=f"{architecture}-unknown-linux-gnu")
    return [compile_object(text, machine) for text in texts]


def linked(folder, architecture, second=SECOND + HARDENED):
    objects = compiled(architecture, FIRST + HARDENED, second)
    (folder / "libtwo.so").write_bytes(
        bytes(link_shared(objects, "libtwo.so", EXPORTS, ["libc.so.6"]))
    )
    return folder / "libtwo.so"


def tool(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


@pytest.mark.parametrize("system", [X86, System("aarch64", "max")], ids=ARCHITECTURES)
def test_a_library_runs_and_can_be_unwound(system, tmp_path):
    system.require()
    linked(tmp_path, system.architecture)
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run([system.compiler, "main.c", "-o", "main", "-ldl"], cwd=tmp_path, check=True)
    emulator = [*system.emulator, "-L", "/usr/aarch64-linux-gnu"] if system.cpu else []
    printed = subprocess.check_output([*emulator, "./main"], cwd=tmp_path, text=True)
    assert printed.split() == ["54321", str(9 * 54321), "1", "1", "1"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_has_what_androids_loader_demands(architecture, tmp_path):
    shown = tool(
        "readelf", "--all", "--wide", "--debug-dump=frames", linked(tmp_path, architecture)
    )
    loads = re.findall(r"LOAD +(\w+) (\w+) \w+ \w+ \w+ (...) (\w+)", shown)
    assert [flags for _, _, flags, _ in loads] == ["R  ", "R E", "RW ", "RW "]
    for offset, address, _, alignment in loads:
        assert alignment == "0x4000"
        assert (int(address, 16) - int(offset, 16)) % 0x4000 == 0
    start, size = re.search(r"GNU_RELRO +\w+ (\w+) \w+ \w+ (\w+)", shown).groups()
    assert (int(start, 16) + int(size, 16)) % 0x4000 == 0
    assert re.search(r"GNU_STACK .* RW ", shown)
    for part in "PHDR", "GNU_EH_FRAME", "(HASH)", "BIND_NOW", "soname: [libtwo.so]", "Build ID":
        assert part in shown
    assert "TEXTREL" not in shown
    assert shown.count(" FDE ") == 5


def test_branch_protection_is_claimed_only_if_every_object_has_it(tmp_path):
    shown = tool("readelf", "--notes", "--segments", linked(tmp_path, "aarch64"))
    assert "AArch64 feature: BTI" in shown
    assert "GNU_PROPERTY" in shown
    plain = linked(tmp_path, "aarch64", SECOND + "attributes #0 = { uwtable }")
    assert "BTI" not in tool("readelf", "--notes", plain)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([SECOND + HARDENED] * 2, "two definitions of scaled"),
        (["@x = thread_local global i64 1"], "the section .tdata"),
        (['module asm ".text; .quad puts"'], "an address in .text"),
        (['module asm ".text; leaq puts(%rip), %rax"'], "cannot import puts"),
    ],
)
def test_what_cannot_be_linked_is_refused(texts, message):
    from nncli.compiler.codegen.llvm import binding

    binding().initialize_native_asmparser()
    if "asm" in texts[0] and not binding().get_process_triple().startswith("x86_64"):
        pytest.skip("needs LLVM's x86-64 assembler")
    with pytest.raises(OpFailed, match=message):
        link_shared(compiled("x86_64", *texts), "libx.so", [], [])


@pytest.mark.parametrize(("kind", "reach"), [(PC32, 2**31), (CALL26, 2**27), (PAGE, 2**32)])
def test_a_target_out_of_reach_is_refused(kind, reach):
    relocate(bytearray(4), 0, kind, reach, 0)
    with pytest.raises(OpFailed, match="too large"):
        relocate(bytearray(4), 0, kind, 0, reach)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_agrees_with_lld(architecture, tmp_path):
    """LLD is told to put the constants and the code where we did, and must write the same bytes.

    Each linker orders the words of imports in its own way, so the code that is compared has none.
    """

    def link_both(texts, exports):
        objects, files = compiled(architecture, *texts), []
        for number, content in enumerate(objects):
            files.append(tmp_path / f"{number}.o")
            files[-1].write_bytes(content)
        ours.write_bytes(bytes(link_shared(objects, "libtwo.so", exports, [])))
        shown = tool("readelf", "--sections", "--wide", ours)
        starts = re.findall(r"(\.rodata|\.text|\.data) +PROGBITS +(\w+)", shown)
        script = "".join(f"{name} 0x{at} : {{ *({name} {name}.*) }} " for name, at in starts)
        script = script.replace("*(.data .data.*)", "*(.data .bss)")
        (tmp_path / "script").write_text(f"SECTIONS {{ {script} .dynsym 0x100000 : {{}} }}")
        (tmp_path / "exports").write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
        options = ["-shared", "-Bsymbolic", "--no-relax", "-O0", f"-T{tmp_path}/script"]
        tool("ld.lld", *options, f"--version-script={tmp_path}/exports", *files, "-o", theirs)

    def facts(path):
        symbols = tool("readelf", "--dyn-syms", "--wide", path)
        frames = tool("readelf", "--debug-dump=frames", path)
        return (
            sorted(re.findall(r"(\w+ +\d+ \w+) +GLOBAL DEFAULT +\w+ (\w+)", symbols)),
            re.findall(r"pc=.*|DW_CFA_def_cfa_offset.*", frames),
            re.findall(r"Properties: .*", tool("readelf", "--notes", path)),
        )

    ours, theirs = tmp_path / "ours.so", tmp_path / "theirs.so"
    link_both([FIRST + HARDENED, SECOND + HARDENED], EXPORTS)
    assert len(facts(ours)[0]) == len(EXPORTS) + 2
    assert facts(ours) == facts(theirs)

    link_both([SUM + HARDENED, CALLER + HARDENED], ["twice"])
    for section in ".text", ".rodata":
        dumps = [tool("readelf", "--hex-dump", section, path) for path in (ours, theirs)]
        assert dumps[0].count("0x") > 1
        assert dumps[0] == dumps[1]
