"""Run every benchmark, or those named: `python -m benchmarks pairwise transport`."""

import subprocess
import sys
from pathlib import Path

available = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
chosen = sys.argv[1:] or available
if unknown := set(chosen) - set(available):
    sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are: {', '.join(available)}")
for name in chosen:
    print(f"\n## {name}\n", flush=True)
    # A process each, so that one peer's thread pool cannot slow the next benchmark.
    subprocess.run([sys.executable, "-m", f"benchmarks.bench_{name}"], check=True)
