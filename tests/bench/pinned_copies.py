"""The peer of `cvs-fabric -d gpumb`: PyTorch's pinned copies. Prints the mean of both directions in MB/s."""

import time

import torch

BYTES = 256 << 20
COPIES = 16


def rate(target: torch.Tensor, source: torch.Tensor) -> float:
    target.copy_(source)
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(COPIES):
        target.copy_(source, non_blocking=True)
    torch.cuda.synchronize()
    return BYTES * COPIES / (time.perf_counter() - started) / 1e6


host = torch.ones(BYTES, dtype=torch.uint8, pin_memory=True)
device = torch.empty(BYTES, dtype=torch.uint8, device="cuda")
print((rate(device, host) + rate(host, device)) / 2)
