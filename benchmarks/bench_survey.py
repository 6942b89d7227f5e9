"""Time every entry point: `python -m benchmarks.bench_survey [AREA [WORD ...]]`."""

import importlib
import pkgutil
import subprocess
import sys

from benchmarks import survey

if len(sys.argv) == 1:
    survey.header()
    for area in pkgutil.iter_modules(survey.__path__):
        subprocess.run([sys.executable, "-m", "benchmarks.bench_survey", area.name], check=True)
else:
    area, *words = sys.argv[1:]
    for case in importlib.import_module(f"benchmarks.survey.{area}").CASES:
        if not words or any(word in case.name for word in words):
            survey.survey(case)
