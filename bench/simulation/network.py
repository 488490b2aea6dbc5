"""The simulated cluster, and how to run a program on it.

The figures are those that Shanghai Jiao Tong University publishes for its Arm nodes
on 100 Gb/s InfiniBand; docs/simulation.md has the source.
"""

import hashlib
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent

PING_SECONDS = 1.27e-6  # osu_latency, for an empty message
OVERHEAD = 1 / 4.24e6  # osu_mbw_mr: the time for each small message in a stream
BANDWIDTH = 12.34e9  # osu_mbw_mr, at 4 MiB
EAGER_BYTES = 16384  # where osu_mbw_mr shows a change of protocol

# A ping pays both overheads, and crosses the two links of one switch.
LINK_SECONDS = (PING_SECONDS - 2 * OVERHEAD) / 2
LEAF = 32
MOST_NODES = LEAF * LEAF

PLATFORM = f"""<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <zone id="world" routing="Full">
    <cluster id="tree" prefix="node" suffix="" radical="0-{MOST_NODES - 1}" speed="1Gf"
             bw="{BANDWIDTH}Bps" lat="{LINK_SECONDS}s" sharing_policy="SPLITDUPLEX"
             topology="FAT_TREE" topo_parameters="2;{LEAF},{LEAF};1,{LEAF};1,1"
             loopback_bw="1e18Bps" loopback_lat="0s"/>
  </zone>
</platform>
"""

OPTIONS = {
    # Links as they are declared, without SimGrid's corrections for TCP on Ethernet.
    "network/model": "CM02",
    "network/crosstraffic": "no",
    "smpi/os": f"0:{OVERHEAD}:0",
    "smpi/ois": f"0:{OVERHEAD}:0",
    "smpi/or": f"0:{OVERHEAD}:0",
    "smpi/async-small-thresh": str(EAGER_BYTES),
    "smpi/send-is-detached-thresh": str(EAGER_BYTES),
    # Only the network takes time.
    "smpi/simulate-computation": "no",
    "smpi/test": "0",
    "smpi/wtime": "0",
    "smpi/privatization": "no",
    "smpi/shared-malloc-blocksize": str(16 << 20),
}

# For each message that a node has in flight; a piece of 128 KiB takes 10.6 µs.
PAUSE_SECONDS = 0.4e-6

# SimGrid spends its time walking linked lists.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}

Figures = dict[str, float]


class Cluster:
    """Builds the programs in `folder`, and remembers there what each run printed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        (self.folder / "results").mkdir(parents=True, exist_ok=True)
        (self.folder / "platform.xml").write_text(PLATFORM)
        (self.folder / "hosts").write_text(
            "".join(f"node{i}\n" for i in range(MOST_NODES))
        )
        make = ["make", "-s", "-f", str(HERE / "smpi.mk"), f"SOURCE={HERE.parents[1]}"]
        subprocess.run(make, cwd=self.folder, check=True)

    def run(
        self,
        program: str,
        nodes: int,
        arguments: Sequence[object],
        options: dict[str, str] | None = None,
        pauses: bool = False,
    ) -> Figures:
        """With `pauses` it is much quicker; solver_pauses.c says at what price."""
        pause = PAUSE_SECONDS / nodes if pauses else 0
        command = [
            *("smpirun", "-np", str(nodes), "-platform", "platform.xml"),
            *("-wrapper", f"env LD_PRELOAD=./preload.so SIM_PAUSE={pause}"),
            *("-hostfile", "hosts", "--log=root.thres:warning"),
            *(f"--cfg={k}:{v}" for k, v in (OPTIONS | (options or {})).items()),
            f"./{program}",
            *map(str, arguments),
        ]
        digest = hashlib.sha256((self.folder / program).read_bytes())
        digest.update((self.folder / "preload.so").read_bytes())
        digest.update(repr((PLATFORM, command)).encode())
        result = self.folder / "results" / f"{digest.hexdigest()[:20]}.json"
        if not result.exists():
            done = subprocess.run(
                command,
                cwd=self.folder,
                env=os.environ | HUGE_PAGES,
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode != 0 or not done.stdout.startswith("{"):
                raise RuntimeError(f"{' '.join(command)}\n{done.stderr[-2000:]}")
            result.write_text(done.stdout)
        figures: Figures = json.loads(result.read_text())
        return figures
