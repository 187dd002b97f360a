"""No kernel in the library spills registers on an H100, whether or not a workload launches it."""

import re
import shutil
import struct

import pytest
from programs import BIN, HAS_CUDA, execute

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")

PTXAS = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"

# A record of a cubin's .nv.info section: its format, the attribute and the payload's length; then
# the kernel's symbol and the bytes of stack that it and its callees need.
STACK_SIZE = re.compile(rb"\x04\x12\x08\x00(....)(....)", re.DOTALL)


def kernels_in(cubin):
    """Maps each kernel's name to the size of its stack."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    count, names_index = struct.unpack_from("<HH", cubin, 0x3C)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + 64 * n) for n in range(count)]

    def text_at(offset):
        return bytes(cubin[offset : offset + 4096]).partition(b"\0")[0].decode()

    sections = {text_at(headers[names_index][1] + name): (at, size) for name, at, size in headers}
    at, size = sections.get(".nv.info", (0, 0))
    kernels = {}
    for symbol, stack in STACK_SIZE.findall(cubin[at : at + size]):
        entry = sections[".symtab"][0] + 24 * int.from_bytes(symbol, "little")
        name = text_at(sections[".strtab"][0] + struct.unpack_from("<I", cubin, entry)[0])
        kernels[name] = int.from_bytes(stack, "little")
    return kernels


def test_no_kernel_spills(tmp_path):
    library = (BIN.parent / "lib/libwinnow.so").read_bytes()
    stacks = {}
    for cubin in re.finditer(rb"\x7fELF.{14}\xbe\x00", library, re.DOTALL):
        stacks |= kernels_in(memoryview(library)[cubin.start() :])
    modules = re.findall(rb"\.version \d[^\0]+", library)
    assert modules

    # Only a kernel with a stack can spill, so only those are assembled again.
    spills = []
    for module in modules:
        entries = [name.decode() for name in re.findall(rb"\.entry (\w+)", module)]
        if suspects := [name for name in entries if stacks[name] > 0]:
            (ptx := tmp_path / "module.ptx").write_bytes(module)
            options = ["-arch=sm_90", "--fmad=false", "-warn-spills", "-e", ",".join(suspects)]
            result = execute(PTXAS, *options, "-o", tmp_path / "module.cubin", ptx)
            assert result.returncode == 0, result.stderr
            spills += [line for line in result.stderr.splitlines() if "spill" in line]
    assert spills == []
