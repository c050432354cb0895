import os
import re
import tempfile
import unittest
from itertools import product
from pathlib import Path
from typing import NamedTuple

from programs import BUILD, ROOT, run


def llvm_tool(name):
    return run(os.environ.get("HIP_CLANG", "clang++-22"), f"-print-prog-name={name}").strip()


def exports_of(library):
    return [
        line.split(maxsplit=2)[2] for line in run("nm", "-DC", "--defined-only", BUILD / "lib" / library).splitlines()
    ]


class Libraries(unittest.TestCase):
    def test_the_drop_in_exports_its_header_and_nothing_else(self):
        header = (ROOT / "include/rccl/rccl.h").read_text()
        declared = re.findall(r"^\w.* ((?:nccl|msccl)\w+)\(", header, re.MULTILINE)
        exports = [name.partition("(")[0] for name in exports_of("librccl.so.1")]
        later = re.findall(r"^WEFT_LATER\((\w+)", (ROOT / "src/rccl/unsupported.cpp").read_text(), re.MULTILINE)
        others = ("ncclCommDump", "ncclLLA2ACalcSlots", "pncclLLA2ACalcSlots", "ncclResetDebugInitInternal")
        others += tuple(re.findall(r"^ncclResult_t (weft\w+)\(", header, re.MULTILINE))
        others += ("rcclGetAlgoInfo", "rcclGetAlgoName", "rcclGetProtocolName")
        self.assertCountEqual(exports, [*declared, *later, *(f"p{name}" for name in declared + later), *others])

    def test_frameworks_find_what_they_import(self):
        imports = re.findall(r"\bnccl\w+", (ROOT / "tests/programs/framework_imports.txt").read_text())
        self.assertEqual(set(imports) - set(exports_of("librccl.so.1")), set())

    def test_libweft_exports_only_its_api(self):
        names = r"Communicator|Moe|UniqueId|Error|Request|group_\w+|(de)?allocate|current_(device|settings)"
        public = re.compile(rf"(\w+ (name )?for )?weft::({names})\b(?!::Impl)")
        exports = exports_of("libweft.so")
        self.assertIn("weft::UniqueId::create()", exports)
        self.assertEqual([name for name in exports if not public.match(name)], [])

    def test_libweft_loads_without_hip_mpi_or_verbs(self):
        self.assertNotRegex(run("ldd", BUILD / "lib/librccl.so.1"), "amdhip|hipsim|libmpi|ibverbs")


class Instruction(NamedTuple):
    address: int
    text: str


def instructions_of(assembly):
    lines = re.findall(r"^\t(\S.*?) *// (\w+):", assembly, re.MULTILINE)
    return [Instruction(int(address, 16), text) for text, address in lines]


def successors_of(code, index):
    """The addresses of the instructions that may run next."""
    address, text = code[index]
    mnemonic, _, operands = text.partition(" ")
    if mnemonic == "s_endpgm":
        return []
    if mnemonic == "s_setpc_b64":  # a long branch, which adds a constant to the address after s_getpc_b64
        start, add = code[index - 3 : index - 1]
        if start.text != f"s_getpc_b64 {operands}" or not add.text.startswith("s_add_u32"):
            raise AssertionError(f"the target of the jump at {address:#x} is unknown")
        return [(add.address + int(add.text.split()[-1], 0)) % 2**32]
    following = [] if mnemonic == "s_branch" else [code[index + 1].address]
    if re.match("s_c?branch", mnemonic):
        words = (int(operands) + 2**15) % 2**16 - 2**15
        following.append(address + 4 + 4 * words)
    return following


def unawaited_write_backs(code):
    """The addresses of each buffer_wbl2 from which some path tells others of the release before it is complete.

    Writes to LDS and barriers count too, since another wave may then store the flag.
    """
    tells = re.compile(r"\w+_(store|atomic)_|ds_(?!read|swizzle|b?permute)|s_barrier")
    index_of = {address: index for index, (address, _) in enumerate(code)}

    def is_awaited(start):
        seen, pending = {start}, [start]
        while pending:
            index = index_of[pending.pop()]
            if tells.match(code[index].text):
                return False
            if not re.match(r"s_waitcnt .*vmcnt\(0\)", code[index].text):
                new = set(successors_of(code, index)) - seen
                seen |= new
                pending += new
        return True

    return [address for address, text in code if text.startswith("buffer_wbl2") and not is_awaited(address)]


class WriteBackCheck(unittest.TestCase):
    WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
    STORE = "global_store_dword v0, v1, s[0:1]"

    def passes(self, *texts):
        return not unawaited_write_backs([Instruction(4 * k, text) for k, text in enumerate((*texts, "s_endpgm"))])

    def test_it_wants_a_wait_for_all_vector_accesses(self):
        for signal in (self.STORE, "buffer_atomic_add v0, off, s[0:3], 0", "ds_write_b32 v0, v1", "s_barrier"):
            self.assertTrue(self.passes("buffer_wbl2", "ds_read_b32 v1, v0", self.WAIT, signal))
            self.assertFalse(self.passes(self.WAIT, "buffer_wbl2", signal))
            self.assertFalse(self.passes("buffer_wbl2", "s_waitcnt vmcnt(1) lgkmcnt(0)", signal))

    def test_it_follows_branches(self):
        self.assertFalse(self.passes("buffer_wbl2", "s_cbranch_execz 1", self.WAIT, self.STORE))
        self.assertFalse(self.passes("buffer_wbl2", "s_cbranch_execz 1", self.STORE, self.WAIT))
        self.assertTrue(self.passes("buffer_wbl2", "s_branch 1", self.STORE, self.WAIT))
        self.assertFalse(self.passes(self.STORE, "buffer_wbl2", "s_cbranch_scc0 65533", self.WAIT))
        self.assertTrue(self.passes(self.STORE, "buffer_wbl2", "s_cbranch_scc0 65534", self.WAIT))
        for distance, reaches_wait in (("12", True), ("0x10", False)):
            jump = ("s_getpc_b64 s[0:1]", f"s_add_u32 s0, s0, {distance}", "s_addc_u32 s1, s1, 0", "s_setpc_b64 s[0:1]")
            self.assertEqual(self.passes("buffer_wbl2", *jump, self.WAIT, self.STORE), reaches_wait)


class CodeObject:
    """The kernels of one target, each by its name without "weft_"."""

    def __init__(self, target):
        with tempfile.TemporaryDirectory() as folder:
            elf = Path(folder) / "kernels.elf"
            bundler = (llvm_tool("clang-offload-bundler"), "--unbundle", "--type=o", f"--input={BUILD}/kernels.co")
            run(*bundler, f"--targets=hipv4-amdgcn-amd-amdhsa--{target}", f"--output={elf}")
            self.notes = run(llvm_tool("llvm-readelf"), "--notes", elf)
            self.assembly = run(llvm_tool("llvm-objdump"), "-d", elf)
        _, *parts = re.split(r"^\w+ <weft_(\w+)>:$", self.assembly, flags=re.MULTILINE)
        self.kernels = dict(zip(parts[::2], parts[1::2], strict=True))

    def metadata(self, field):
        names = re.findall(r"\.symbol: +weft_(\w+)", self.notes)
        return dict(zip(names, map(int, re.findall(rf"\.{field}: +(\d+)", self.notes)), strict=True))


class Kernels(unittest.TestCase):
    """What holds for all of the machine code, and not only for the paths that other tests run."""

    COMPRESSING = ("run_compressed", "run_direct_compressed")
    SIMPLE = ("run_group", "run_direct", *COMPRESSING)
    COMMUNICATING = (*SIMPLE, "run_ll", "moe_dispatch", "moe_combine")
    PATTERNS = ("one_shot", "two_shot", "reduce_scatter", "all_gather", "all_to_all", "norm_one_shot", "norm_two_shot")
    SMALL = tuple(f"run_small_{name}" for name in PATTERNS)
    ALL = (*COMMUNICATING, *SMALL, "run_norm", "run_bias", "do_nothing")

    @classmethod
    def setUpClass(cls):
        targets = os.environ.get("GPU_TARGETS", "gfx908 gfx90a gfx942 gfx950").split()
        cls.objects = {target: CodeObject(target) for target in targets}
        if not cls.objects:
            raise AssertionError("GPU_TARGETS is empty")

    def assert_has(self, assembly, pattern, expected=True):
        """Unlike assertRegex, it does not print megabytes of assembly."""
        self.assertEqual(bool(re.search(pattern, assembly)), expected, pattern)

    def test_no_kernel_uses_scratch(self):
        for target, code in self.objects.items():
            with self.subTest(target):
                self.assertEqual(code.metadata("private_segment_fixed_size"), dict.fromkeys(self.ALL, 0))

    def test_no_kernel_spills_vector_registers(self):
        for target, code in self.objects.items():
            with self.subTest(target):
                spills = code.metadata("vgpr_spill_count")
                self.assertEqual(spills, dict.fromkeys(spills, 0))

    def test_there_are_no_flat_accesses_and_no_calls(self):
        for target, code in self.objects.items():
            with self.subTest(target):
                self.assert_has(code.assembly, "flat_(load|store|atomic)|s_swappc", expected=False)

    def test_bulk_data_moves_sixteen_bytes_at_a_time(self):
        for (target, code), kernel in product(self.objects.items(), self.SIMPLE):
            with self.subTest(target, kernel=kernel):
                self.assert_has(code.kernels[kernel], "buffer_load_dwordx4")
                self.assert_has(code.kernels[kernel], "buffer_store_dwordx4")

    def test_a_packet_is_one_store_of_system_scope(self):
        for (target, code), kernel in product(self.objects.items(), ("run_ll", *self.SMALL)):
            with self.subTest(target, kernel=kernel):
                scope = "" if target < "gfx942" else ".* sc0 sc1"
                self.assert_has(code.kernels[kernel], f"global_store_dwordx2 {scope}")

    def test_no_product_is_fused_with_its_rounding_to_fp16(self):
        for target, code in self.objects.items():
            with self.subTest(target):
                self.assert_has(code.assembly, "v_(fma|mad)_mix(lo|hi)_f16", expected=False)

    def test_small_kernels_have_no_barrier(self):
        for (target, code), kernel in product(self.objects.items(), self.SMALL):
            with self.subTest(target, kernel=kernel):
                self.assert_has(code.kernels[kernel], "s_barrier", expected=False)

    def test_releases_and_acquires_have_system_scope(self):
        older = {"gfx908": (r"s_waitcnt vmcnt\(0\)", "buffer_wbinvl1_vol"), "gfx90a": ("buffer_wbl2", "buffer_invl2")}
        for (target, code), kernel in product(self.objects.items(), self.COMMUNICATING):
            with self.subTest(target, kernel=kernel):
                for fence in older.get(target, ("buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1")):
                    self.assert_has(code.kernels[kernel], fence)

    def test_each_write_back_is_awaited_before_any_store(self):
        for target, code in self.objects.items():
            with self.subTest(target):
                instructions = instructions_of(code.assembly)
                write_backs = sum(text.startswith("buffer_wbl2") for _, text in instructions)
                self.assertEqual(write_backs > 0, target != "gfx908")
                self.assertEqual([hex(address) for address in unawaited_write_backs(instructions)], [])

    def test_gfx950_converts_in_hardware(self):
        for target, code in self.objects.items():
            with self.subTest(target):
                for kernel, element in product(self.COMPRESSING, ("fp8", "fp6", "fp4")):
                    self.assert_has(code.kernels[kernel], rf"v_cvt_scalef32_\w*{element}", target == "gfx950")
                for kernel in self.SIMPLE:
                    self.assert_has(code.kernels[kernel], "v_cvt_pk_bf16_f32", target == "gfx950")
