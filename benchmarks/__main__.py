"""Runs the named benchmarks, or all of them, each in its own process. Exits 1 if one misses its target."""

import argparse
import os
import subprocess
import sys

NAMES = (
    *("replay", "throughput", "start_up", "busy_hook", "status", "audit_cores", "idle", "scale"),
    *("hook", "latency", "webhooks", "watcher", "driver", "triage", "failures", "audit"),
    *("team", "capacity", "state_size"),
)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark named {unknown[0]!r}; there are: {', '.join(NAMES)}")
    missed = []
    for name in names:
        print(f"\n== {name} (load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            missed.append(name)
    print(f"\nMissed or failed: {', '.join(missed)}" if missed else "\nEvery target holds.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
