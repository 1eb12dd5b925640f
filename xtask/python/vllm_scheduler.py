"""Compares profiles on pods that run vLLM's own scheduler and KV cache, and sleep in place of a model."""

import argparse
import asyncio
import os
import subprocess
import sys
from pathlib import Path

from vllm_fleet import report
from vllm_fleet.agents import Agents
from vllm_fleet.arrivals import Arrivals
from vllm_fleet.fleet import Fleet

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
PROFILES = ["default", "round-robin", "smg-cache-aware"]


def main() -> None:
    arguments = parse_arguments()
    os.environ["no_proxy"] = "127.0.0.1"
    profiles = [checked_profile(arguments.warmlane, name) for name in arguments.profile or PROFILES]
    fleet = Fleet.read(CONFIGS / "fleets/default.yaml", arguments.pods, arguments.kv_blocks, arguments.slowdown)
    workloads: dict[str, tuple[Agents | Arrivals, report.Columns]] = {
        "agents": (Agents(fleet, arguments.seconds, arguments.seed, arguments.contexts), report.AGENTS),
        "arrivals": (Arrivals(fleet, arguments.seconds, arguments.seed, arguments.load), report.ARRIVALS),
    }

    # vLLM is slow to import, so a wrong argument is refused first.
    from vllm import __version__ as vllm_version
    from vllm_fleet.scheduler import Vllm
    from vllm_fleet.trial import trial

    vllm = Vllm(fleet)
    print(f"vLLM {vllm_version}: {fleet.pods} pods that each cache {fleet.pod_tokens} tokens, slowed {fleet.slowdown:g} times. Seed {arguments.seed}.")
    print("Times are real milliseconds from the send. A request that failed or is open at the end counts with its time until then.")
    for name in [arguments.workload] if arguments.workload else workloads:
        workload, columns = workloads[name]
        report.print_head(str(workload), columns)
        for profile in profiles:
            report.print_row(asyncio.run(trial(vllm, arguments.warmlane, profile, workload.play)), columns)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warmlane", required=True, metavar="PROGRAM")
    parser.add_argument("--profile", action="append", help=f"a name in configs/profiles, or a file; may be repeated (default: {', '.join(PROFILES)})")
    parser.add_argument("--workload", choices=["agents", "arrivals"], help="play only this one")
    for flag, kind, default, meaning in [
        ("--pods", int, 4, "how many pods there are"),
        ("--kv-blocks", int, 4096, "each pod's cache, small so that it turns over many times in a run"),
        ("--slowdown", float, 2, "how many times longer a step takes than in configs/fleets/default.yaml"),
        ("--seconds", float, 75, "how long each run sends requests"),
        ("--contexts", float, 1.5, "the agents' contexts together, as a multiple of the fleet's caches"),
        ("--load", float, 0.87, "the arrivals' work, as a share of what the fleet can do with full batches if every reuse hits"),
    ]:
        parser.add_argument(flag, type=kind, default=default, help=f"{meaning} (default: {default})")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if min(arguments.pods, arguments.kv_blocks - 1, arguments.slowdown, arguments.seconds, arguments.contexts, arguments.load) <= 0:
        parser.error("every size must be above 0, and --kv-blocks above 1")
    return arguments


def checked_profile(warmlane: str, name: str) -> Path:
    profile = Path(name) if Path(name).is_file() else CONFIGS / f"profiles/{name}.yaml"
    if subprocess.run([warmlane, "check", profile], stdout=subprocess.DEVNULL, check=False).returncode:
        sys.exit(f"FAILED: Warmlane refuses the profile {name}.")
    return profile


if __name__ == "__main__":
    main()
