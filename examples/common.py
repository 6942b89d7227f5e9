"""What the examples that draw one picture share."""

import argparse
from pathlib import Path


def output_path(description):
    """Read the command line, which names the picture to write."""
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the picture to write")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    return output
