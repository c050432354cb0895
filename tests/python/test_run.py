import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

FUNCTIONS = ("ncclCommInitAll", "ncclAllReduce", "ncclCommDestroy")
PROGRAM = """
int ncclCommInitAll(), ncclAllReduce(), ncclCommDestroy();
int main(void) {
  void* comm;
  float in[4] = {7}, out[4] = {0};
  return ncclCommInitAll(&comm, 1, (int*)0) || ncclAllReduce(in, out, 4ul, 7, 0, comm, (void*)0) ||
         ncclCommDestroy(comm) || out[0] != 7;
}
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


class WeftRun(unittest.TestCase):
    def test_a_bundled_rccl_gives_way(self):
        decoy_source = "".join(f"int {name}(void) {{ return 9; }}" for name in FUNCTIONS)
        for name in ("librccl.so", "librccl-0a1b2c3d.so.1"):
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                decoy, program = Path(folder, name), Path(folder, "program")
                run("cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", decoy, input=decoy_source)
                run(
                    "cc",
                    "-std=c11",
                    "-xc",
                    "-",
                    "-xnone",
                    decoy,
                    "-Wl,--disable-new-dtags,-rpath,$ORIGIN",
                    "-o",
                    program,
                    input=PROGRAM,
                )
                self.assertEqual(run(program).returncode, 1)
                served = run("weft-run", program)
                self.assertEqual(served.returncode, 0, served.stderr)
                self.assertRegex(served.stderr, r"(?i)all_?reduce +1 calls +16 bytes")

                by_path = f"import ctypes; print(ctypes.CDLL('{decoy}').ncclCommDestroy(None))"
                self.assertEqual(run("weft-run", sys.executable, "-c", by_path).stdout, "0\n")

    def test_the_status_is_passed_on_and_idleness_is_reported(self):
        done = run("weft-run", "sh", "-c", "exit 3")
        self.assertEqual(done.returncode, 3)
        self.assertIn("served no call", done.stderr)
        self.assertEqual(run("weft-run", "no-such-command").returncode, 127)

    def test_the_package_carries_the_tools(self):
        self.assertIn("gfx942", run("topo_dump", "--topo", "mi300x").stdout)
