"""No kernel in the library spills registers on an H100, whether or not a workload launches it."""

import re
import shutil
import struct

import pytest
from programs import BIN, HAS_CUDA, execute

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")

PTXAS = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
CUBIN_HEADER = re.compile(rb"\x7fELF.{14}\xbe\x00", re.DOTALL)

# A kernel's section is a list of attributes. In the one that nvdisasm calls EIATTR_ANNOTATIONS,
# ptxas marks each instruction that spills or refills a register.
KERNEL_SECTION = ".nv.info."
HAS_PAYLOAD, ANNOTATIONS, SPILL = 4, 0x55, 1


def sections_of(cubin):
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    count, names_index = struct.unpack_from("<HH", cubin, 0x3C)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + 64 * n) for n in range(count)]
    _, at, size = headers[names_index]
    names = bytes(cubin[at : at + size])
    for name, at, size in headers:
        yield names[name : names.index(0, name)].decode(), cubin[at : at + size]


def spills_in(attributes):
    at = spills = 0
    while at < len(attributes):
        form, attribute, size = struct.unpack_from("<BBH", attributes, at)
        payload = attributes[at + 4 : at + 4 + (size if form == HAS_PAYLOAD else 0)]
        if attribute == ANNOTATIONS:
            spills += sum(kind == SPILL for kind, _ in struct.iter_unpack("<II", payload))
        at += 4 + len(payload)
    return spills


def spills_by_kernel(binary):
    return {
        name.removeprefix(KERNEL_SECTION): spills_in(section)
        for cubin in CUBIN_HEADER.finditer(binary)
        for name, section in sections_of(memoryview(binary)[cubin.start() :])
        if name.startswith(KERNEL_SECTION)
    }


def test_no_kernel_spills():
    library = (BIN.parent / "lib/libwinnow.so").read_bytes()
    spills = spills_by_kernel(library)
    entries = {name.decode() for name in re.findall(rb"\.entry (\w+)", library)}
    assert entries and entries <= spills.keys()
    assert {name: count for name, count in spills.items() if count} == {}


@pytest.mark.parametrize(("registers", "spills"), [(32, True), (128, False)])
def test_a_planted_spill_is_seen(tmp_path, registers, spills):
    held = range(64)
    (tmp_path / "hold.ptx").write_text(f"""
        .version 8.0
        .target sm_90
        .address_size 64
        .entry hold(.param .u64 words) .maxnreg {registers} {{
          .reg .b32 r<64>; .reg .b64 at;
          ld.param.u64 at, [words];
          {" ".join(f"ld.volatile.global.u32 r{n}, [at];" for n in held)}
          {" ".join(f"st.volatile.global.u32 [at], r{n};" for n in held)}
        }}""")
    result = execute(PTXAS, "-arch=sm_90", "-o", tmp_path / "hold.cubin", tmp_path / "hold.ptx")
    assert result.returncode == 0, result.stderr
    assert (spills_by_kernel((tmp_path / "hold.cubin").read_bytes())["hold"] > 0) == spills
