"""Serves requests that need PyTorch, in the protocol of `servers`. Its argument is the device."""

import gc
import json
import os
import sys
import traceback
from typing import Any

import torch

import attnjit
from attnjit import _core

from . import autograd_checks, package_checks
from .peer_timing import Comparison
from .workloads import Workload

CHECKS = package_checks.CHECKS | autograd_checks.CHECKS


class Service:
    def __init__(self, device: str) -> None:
        self._device = device
        self._comparison: Comparison | None = None

    def answer(self, do: str, **arguments: Any) -> object:
        match do:
            case "describe":
                torch.zeros(1, device=self._device)
                return f"attnjit {attnjit.__version__}, PyTorch {torch.__version__}"
            case "check_package":
                return CHECKS[arguments["name"]](self._device)
            case "open":
                self.answer("close")
                self._comparison = Comparison(Workload(**arguments.pop("workload")), self._device, **arguments)
                return None
            case "close":  # The tuner needs the memory.
                self._comparison = None
                gc.collect()
                torch.cuda.empty_cache()
                return None
        return getattr(self._comparison, do)(**arguments)


def main(device: str) -> None:
    # Whatever a library prints must not reach the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if device == "cpu":
        torch.set_num_threads(_core.default_threads())  # As the tuner has, or its records would not match.
    else:
        torch.cuda.set_device(device)
    torch.set_grad_enabled(False)
    service = Service(device)
    for line in sys.stdin:
        try:
            result = service.answer(**json.loads(line))
            if device != "cpu":
                torch.cuda.synchronize()  # A kernel's fault belongs to the request that launched it.
            reply = {"status": 0, "output": result if isinstance(result, str) else json.dumps(result)}
        except Exception:
            traceback.print_exc()
            reply = {"status": 1, "output": ""}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
