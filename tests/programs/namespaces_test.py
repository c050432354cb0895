"""Two hosts made of network namespaces."""

import subprocess
import unittest

from programs import BUILD, HIPSIM, ROOT, rows_of, run

TWO_HOSTS = ROOT / "scripts/two-hosts"
SIZES = ("-b", 8, "-e", "4M", "-f", 64, "-n", 1, "-w", 0)


@unittest.skipIf(
    subprocess.run([TWO_HOSTS, "1", "none", "true"], check=False).returncode == 77, "network namespaces need root"
)
class Namespaces(unittest.TestCase):
    def test_two_hosts_of_four_ranks_are_right(self):
        for program in ("all_reduce", "alltoall"):
            for memory in ({}, HIPSIM):
                table = run(TWO_HOSTS, 4, "none", BUILD / f"perf/{program}_perf", *SIZES, WEFT_TOPO="mi300x", **memory)
                self.assertEqual([(row[8], row[12]) for row in rows_of(table)], [("0", "0")] * 4)

    def test_experts_on_two_hosts_are_right(self):
        layer = ("--tokens", 20, "--hidden", 256, "--experts", 8, "--top-k", 4, "-n", 1, "-w", 0)
        for memory in ({}, HIPSIM):
            table = run(TWO_HOSTS, 2, "none", BUILD / "perf/moe_perf", *layer, **memory)
            self.assertEqual([row[-1] for row in rows_of(table)], ["0"] * 4)

    def test_a_peer_that_cannot_be_reached_is_named_with_the_fix(self):
        on_loopback = ("env", "NCCL_SOCKET_IFNAME=lo", BUILD / "perf/all_reduce_perf")
        self.assertRegex(
            run(TWO_HOSTS, 1, "none", *on_loopback, status=2), "cannot reach .* at 127.0.0.1.*NCCL_SOCKET_IFNAME"
        )
