"""The `tierline` command, which the package carries."""

import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("tierline")


def main() -> None:
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
