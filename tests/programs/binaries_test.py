import os
import re
import tempfile
import unittest
from pathlib import Path

from programs import BUILD, ROOT, run


def llvm_tool(name):
    return run(os.environ.get("HIP_CLANG", "clang++-22"), f"-print-prog-name={name}").strip()


def exports_of(library):
    return [
        line.split(maxsplit=2)[2] for line in run("nm", "-DC", "--defined-only", BUILD / "lib" / library).splitlines()
    ]


class Libraries(unittest.TestCase):
    def test_the_drop_in_exports_its_header_and_nothing_else(self):
        declared = re.findall(r"^\w.* ((?:nccl|msccl)\w+)\(", (ROOT / "include/rccl/rccl.h").read_text(), re.MULTILINE)
        exports = [name.partition("(")[0] for name in exports_of("librccl.so.1")]
        later = re.findall(r"^WEFT_LATER\((\w+)", (ROOT / "src/rccl/unsupported.cpp").read_text(), re.MULTILINE)
        self.assertCountEqual(exports, [*declared, *(f"p{name}" for name in declared), *later, "ncclCommDump"])

    def test_frameworks_find_what_they_import(self):
        imports = re.findall(r"\bnccl\w+", (ROOT / "tests/programs/framework_imports.txt").read_text())
        self.assertEqual(set(imports) - set(exports_of("librccl.so.1")), set())

    def test_libweft_exports_only_its_api(self):
        names = r"Communicator|UniqueId|Error|Request|group_\w+|(de)?allocate|current_device"
        public = re.compile(rf"(\w+ (name )?for )?weft::({names})\b(?!::Impl)")
        exports = exports_of("libweft.so")
        self.assertIn("weft::UniqueId::create()", exports)
        self.assertEqual([name for name in exports if not public.match(name)], [])

    def test_libweft_loads_without_hip_mpi_or_verbs(self):
        self.assertNotRegex(run("ldd", BUILD / "lib/librccl.so.1"), "amdhip|hipsim|libmpi|ibverbs")


class Kernels(unittest.TestCase):
    """What can be read off the machine code, since no AMD GPU runs it here."""

    # The cache instructions of a system-scope release and acquire.
    FENCES = (
        ("gfx908", "s_waitcnt vmcnt(0)", "buffer_wbinvl1_vol"),
        ("gfx90a", "buffer_wbl2", "buffer_invl2"),
        ("gfx942", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1"),
        ("gfx950", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1"),
    )

    def test_each_target_has_wide_accesses_and_fences_and_no_scratch(self):
        for target, release, acquire in self.FENCES:
            with self.subTest(target), tempfile.TemporaryDirectory() as folder:
                if target not in os.environ.get("GPU_TARGETS", target):
                    self.skipTest(f"the compiler does not know {target}")
                code = Path(folder) / "kernel.elf"
                bundler = (llvm_tool("clang-offload-bundler"), "--unbundle", "--type=o", f"--input={BUILD}/kernels.co")
                run(*bundler, f"--targets=hipv4-amdgcn-amd-amdhsa--{target}", f"--output={code}")
                notes = run(llvm_tool("llvm-readelf"), "--notes", code)
                self.assertEqual(re.findall(r"private_segment_fixed_size: +(\d+)", notes), ["0"] * 4)
                # Clang 19 keeps four of gfx908's registers in the accumulation registers, which touches no memory.
                spare = 4 if target == "gfx908" and "version 19." in run(llvm_tool("clang"), "--version") else 0
                group, packets, compressed, empty = map(int, re.findall(r"vgpr_spill_count: +(\d+)", notes))
                self.assertEqual((group, packets, empty), (0, 0, 0))
                self.assertLessEqual(compressed, spare)
                assembly = run(llvm_tool("llvm-objdump"), "-d", code)
                for instruction in ("global_load_dwordx4", "global_store_dwordx4", release, acquire):
                    self.assertTrue(instruction in assembly, instruction)
                for instruction in ("flat_load", "flat_store", "s_swappc"):  # the last is a call
                    self.assertFalse(instruction in assembly, instruction)
                packets = assembly.partition("<weft_run_packets>:")[2].partition(">:\n")[0]
                self.assertRegex(
                    packets, r"global_store_dwordx2 " if target < "gfx942" else r"global_store_dwordx2 .* sc0 sc1"
                )
                for element in ("fp8", "fp6", "fp4"):
                    self.assertEqual(
                        bool(re.search(rf"v_cvt_scalef32_\w*{element}", assembly)), target == "gfx950", element
                    )
