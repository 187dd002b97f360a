"""The `winnow` command, which is the native program that the package carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which exec would pass on.
    os.execv(Path(__file__).with_name("bin") / "winnow", ["winnow", *sys.argv[1:]])


if __name__ == "__main__":
    main()
