"""Every command as a fresh process, beside the script that one would write with pandas.

Each is run once on its tiny file first, so that compiled code is on disk. POT is kept from
importing torch and JAX, which would take most of its time.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import duration

READ = "import numpy as np, pandas as pd; x = pd.read_csv('x.csv', index_col=0)\n"
READ_BOTH = READ + "y = pd.read_csv('y.csv', index_col=0)\n"
TRANSPORT = """import os, sys
os.environ.update({f'POT_BACKEND_DISABLE_{x}': '1' for x in ('PYTORCH', 'JAX', 'TENSORFLOW')})
sys.modules['geomloss'] = None
import ot
plan = ot.solve_sample(x.values, y.values, max_iter=10**9).plan
pd.DataFrame(plan, x.index, y.index).to_csv('out.csv')"""
FLOWS = """from scipy.optimize import nnls
a, b = x.values * 1.0, y.values * 1.0
kernel, v = np.column_stack([nnls(a, votes)[0] for votes in b.T]) + 1e-3, np.ones(b.shape)
while abs(v * ((u := a / (v @ kernel.T)) @ kernel) - b).max() > 1e-9:
    v = b / (u @ kernel)
pd.DataFrame(kernel * (u.T @ v), x.columns, y.columns).to_csv('out.csv')"""
NEIGHBORS = """from sklearn.neighbors import NearestNeighbors
gaps, rows = NearestNeighbors().fit(np.sqrt(x.values)).kneighbors()
pairs = {'neighbor': x.index[rows.ravel()], 'divergence': gaps.ravel() ** 2 / 2}
pd.DataFrame(pairs, x.index.repeat(5)).to_csv('out.csv')"""
CLUSTER = """from sklearn.cluster import KMeans
gaps = KMeans(6, n_init=3, random_state=0).fit_transform(x.values) ** 2
pd.DataFrame({'cluster': gaps.argmin(1), 'divergence': gaps.min(1)}, x.index).to_csv('out.csv')"""
FACTORIZE = """from sklearn.decomposition import NMF
model = NMF(6, solver='mu', beta_loss='kullback-leibler', max_iter=2000, random_state=0)
pd.DataFrame(model.fit_transform(x.values), x.index).to_csv('out.csv')"""
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def save(values, path):
    pd.DataFrame(values).add_prefix("row ", axis=0).add_prefix("bin ").to_csv(path)


def points(n, rng, folder):
    """Write two clouds whose plan has n entries."""
    for name in "xy":
        save(rng.normal(size=(round(n**0.5), 3)), folder / f"{name}.csv")


def votes(n, rng, folder):
    before = rng.multinomial(700, rng.dirichlet(np.full(8, 6.0), n))
    moves = 0.7 * np.eye(8) + 0.3 * rng.dirichlet(np.ones(8), 8)
    save(before, folder / "x.csv")
    save(rng.multinomial(before, moves).sum(axis=1), folder / "y.csv")


def mixtures(n, rng, folder):
    means = rng.dirichlet(np.full(6, 0.2), n) @ rng.gamma(0.5, 20, (6, 24))
    save((means * rng.gamma(20, 1 / 20, means.shape)).round(5), folder / "x.csv")


def tree(n, rng, folder):
    (folder / "x.csv").write_text("".join(f"n{i},n{(i - 1) // 6}\n" for i in range(1, n)))


# Flags, the files and their unit of size, tiny and large sizes, the peer and its script.
COMMANDS = {
    "transport": ("x.csv y.csv", points, "pairs", 64, 400_000, "POT", READ_BOTH + TRANSPORT),
    "flows": ("x.csv y.csv", votes, "units", 12, 10_000, "SciPy nnls", READ_BOTH + FLOWS),
    "neighbors": (
        *("x.csv --divergence hellinger", mixtures, "rows", 12, 4000),
        *("scikit-learn", READ + NEIGHBORS),
    ),
    "cluster": (
        *("x.csv -k 6 --divergence squared-euclidean", mixtures, "rows", 12, 25_000),
        *("scikit-learn", READ + CLUSTER),
    ),
    "factorize": ("x.csv -k 6", mixtures, "rows", 12, 4000, "scikit-learn", READ + FACTORIZE),
    "embed": ("x.csv -q", tree, "nodes", 12, 500, "none", None),
}


def fresh(arguments, folder):
    """Return the seconds and the peak megabytes of one Python process."""
    command = [sys.executable, "-S", "-c", MEASURE, sys.executable, *arguments]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr.decode())
    return seconds, int(done.stdout) / (1e6 if sys.platform == "darwin" else 1e3)


def compare(name, folder):
    flags, write, unit, tiny, large, peer, script = COMMANDS[name]
    ours = ["-m", "divergia", name, *flags.split(), "-o", "out.csv"]
    for n in (tiny, large, 10 * large):
        write(n, np.random.default_rng(n), folder)
        if n == tiny:
            fresh(ours, folder)
        runs = [fresh(call, folder) for call in [ours, ["-c", script]][: 1 + bool(script)]]
        cells = [f"{duration(seconds)}, {peak:.0f} MB" for seconds, peak in runs]
        cells += [f"{runs[1][0] / runs[0][0]:.2g}x"] if script else ["", ""]
        print("|", " | ".join([f"`{name}`", f"{n:,} {unit}", peer, *cells]), "|", flush=True)


if __name__ == "__main__":
    print("| Command | Size | pandas and | divergia | The script | Speed-up |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for command in sys.argv[1:] or COMMANDS:
            compare(command, Path(scratch))
