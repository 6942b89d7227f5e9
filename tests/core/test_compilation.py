import shutil
import subprocess
import sys
from pathlib import Path

import divergia

KERNEL = """
from divergia._core.compilation import kernel
from divergia.term import term

@kernel
def apply(x):
    return term(x)
"""
TERM = """
from divergia._core.compilation import formula

@formula
def term(x):
    return {} * x
"""


def test_the_cache_is_reused_until_an_imported_formula_changes(tmp_path):
    package = tmp_path / "divergia"
    shutil.copytree(Path(divergia.__file__).parent / "_core", package / "_core")
    (package / "__init__.py").touch()
    (package / "loop.py").write_text(KERNEL)

    def run(factor):
        (package / "term.py").write_text(TERM.format(factor))
        script = "from divergia.loop import apply; print(apply(1), len(apply.stats.cache_hits))"
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run(2), run(2), run(3)] == [["2", "0"], ["2", "1"], ["3", "0"]]
