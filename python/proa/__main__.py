"""The `proa` command, which is a program inside the package."""

import os
import signal
import sys

from proa._command import PROGRAM


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would too.
    os.execv(PROGRAM, ["proa", *sys.argv[1:]])


if __name__ == "__main__":
    main()
