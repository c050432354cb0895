"""How to run Weft beside each other library. Everything stays on loopback."""

import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PERF = ROOT / "build/release/perf"
INSTALLED = ROOT / "build/peers"
ONECCL_SHIM = INSTALLED / "oneccl/shim.so"
SIZES = [8 * 4**step for step in range(13)]

Command = tuple[list[str], dict[str, str]]


@dataclass(frozen=True)
class Scenario:
    title: str
    ranks: int = 2
    tcp: bool = False
    library_memory: bool = False
    is_loaded: bool = False  # a busy process runs on each core, and the ranks are not pinned

    @property
    def is_oversubscribed(self) -> bool:
        return self.ranks > len(os.sched_getaffinity(0))


SCENARIOS = {
    "shm": Scenario("2 ranks, shared memory"),
    "alloc": Scenario("2 ranks, ncclMemAlloc buffers", library_memory=True),
    "tcp": Scenario("2 ranks, TCP", tcp=True),
    "4": Scenario("4 ranks, shared memory", ranks=4),
    "8": Scenario("8 ranks, shared memory", ranks=8),
    "busy": Scenario("2 ranks, shared memory, a busy process on each core", is_loaded=True),
}


@dataclass(frozen=True)
class Peer(ABC):
    title: str
    home: Path
    types: str = "float"
    settings: dict[str, str] = field(default_factory=dict)

    def can_run(self, scenario: Scenario) -> bool:
        # Beside busy processes MPI's barrier, which starts each timed call, leaves the ranks time slices apart.
        return self.home.is_dir() and not scenario.is_loaded

    @abstractmethod
    def command(self, collective: str, scenario: Scenario) -> Command: ...

    def perf(self, folder: Path, collective: str, scenario: Scenario) -> list[str]:
        sweep = f"-b {SIZES[0]} -e {SIZES[-1]} -f 4 -n 7 -w 5 -d {self.types} -R {scenario.library_memory:d}"
        return [str(folder / f"{collective}_perf"), *sweep.split(), "--compare-mpi", "--format=json"]


class OpenMpi(Peer):
    """Versions 4 and 5 run the same binary."""

    def command(self, collective: str, scenario: Scenario) -> Command:
        is_installed_here = self.home.is_relative_to(INSTALLED)
        settings = {
            "PATH": f"{self.home}/bin:{os.environ['PATH']}",
            **({"LD_LIBRARY_PATH": f"{self.home}/lib"} if is_installed_here else {}),
            "OMPI_MCA_btl": "self,tcp" if scenario.tcp else "self,sm" if is_installed_here else "self,vader",
            "OMPI_MCA_mpi_yield_when_idle": f"{scenario.is_oversubscribed:d}",
            "UCX_TLS": "self,tcp" if scenario.tcp else "self,sm",
            **self.settings,
        }
        launcher = [str(ROOT / "scripts/mpirun-local"), "-np", str(scenario.ranks)]
        # Version 5's launcher takes loopback only where there is nothing else.
        alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        return [*(alone if is_installed_here else []), *launcher, *self.perf(PERF, collective, scenario)], settings


class Mpich(Peer):
    """Intel MPI runs MPICH's binary, and has its launcher."""

    def can_run(self, scenario: Scenario) -> bool:
        return super().can_run(scenario) and (PERF / "mpich").is_dir()

    def command(self, collective: str, scenario: Scenario) -> Command:
        settings = {"LD_LIBRARY_PATH": f"{self.home}/lib", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", **self.settings}
        if scenario.tcp:
            settings |= {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp"}
            # Intel's collectives would use shared memory whatever the fabric.
            settings |= {"I_MPI_FABRICS": "ofi", "I_MPI_COLL_INTRANODE": "pt2pt"}
        if scenario.is_oversubscribed:
            # MPICH's settings for yielding do nothing in its ch4 device.
            settings |= {
                "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
                "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "1",
            }
            settings |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
        binding = [] if scenario.is_oversubscribed else ["-bind-to", "core"]
        launcher = [
            f"{self.home}/bin/mpiexec",
            *["-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1", "-n"],
            str(scenario.ranks),
        ]
        return [*launcher, *binding, *self.perf(PERF / "mpich", collective, scenario)], settings


class OneCcl(Mpich):
    """It runs on Intel MPI, and `oneccl.cpp` puts it in the place of that library's collectives."""

    def can_run(self, scenario: Scenario) -> bool:
        return super().can_run(scenario) and ONECCL_SHIM.is_file()

    def perf(self, folder: Path, collective: str, scenario: Scenario) -> list[str]:
        return ["env", f"LD_PRELOAD={ONECCL_SHIM}", *super().perf(folder, collective, scenario)]


class Gloo(Peer):
    """Both it and Weft are called through torch.distributed. Gloo always uses TCP."""

    def can_run(self, scenario: Scenario) -> bool:
        return self.home.is_dir() and not scenario.library_memory

    def command(self, collective: str, scenario: Scenario) -> Command:
        where = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        launcher = [sys.executable, "-m", "torch.distributed.run", *where, f"--nproc-per-node={scenario.ranks}"]
        settings = {"PYTHONPATH": str(self.home), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return [*launcher, str(ROOT / "perf/torch_perf.py"), collective, self.types, *map(str, SIZES)], settings


UCC = {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}
INTEL = {"I_MPI_ROOT": str(INSTALLED / "intel"), "I_MPI_FABRICS": "shm"}
# A worker thread would need a core of its own, and would spin while Weft is timed.
ONECCL = {
    "CCL_ROOT": str(ONECCL_SHIM.parent),
    "CCL_ATL_TRANSPORT": "mpi",
    "CCL_KVS_IFACE": "lo",
    "CCL_WORKER_OFFLOAD": "0",
}
PEERS = {
    "openmpi4": OpenMpi("Open MPI 4", Path("/usr")),
    "openmpi5": OpenMpi("Open MPI 5", INSTALLED / "openmpi", settings={"OMPI_MCA_coll_ucc_enable": "0"}),
    "ucc": OpenMpi("Open MPI 5 + UCC", INSTALLED / "openmpi", settings=UCC),
    "mpich": Mpich("MPICH", INSTALLED / "mpich", "float,bfloat16"),
    "intel": Mpich("Intel MPI", INSTALLED / "intel", settings=INTEL),
    "oneccl": OneCcl("oneCCL", INSTALLED / "intel", settings=INTEL | ONECCL),
    "gloo": Gloo("Gloo", INSTALLED / "weft", "float,bfloat16"),
}
