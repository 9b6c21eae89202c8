"""The command line, which is a program of its own inside the package."""

import os
import signal
import sys

from ._devices import PROGRAM, offer_nvrtc, offer_rocm


def main() -> None:
    offer_nvrtc()
    offer_rocm()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(PROGRAM, ["attnjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
