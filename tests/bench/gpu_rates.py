"""Runs `cvs-health gpu` and PyTorch in turn on the first GPU, and prints the ratios of the best of 5 runs.

    python3 tests/bench/gpu_rates.py target/release/cvs-health

It fails if a ratio is below 0.97.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

SIDE = 8192
COPIED_BYTES = 16 * SIDE * SIDE
RUNS = 5
AIM = 0.97


def calls_a_second(work: Callable[[], object], seconds: float) -> float:
    """Of the second half of the time, when the GPU is warm."""
    for _ in range(2):
        calls, started = 0, time.perf_counter()
        while time.perf_counter() - started < seconds / 2:
            for _ in range(50):
                work()
            torch.cuda.synchronize()
            calls += 50
    return calls / (time.perf_counter() - started)


def peer() -> dict[str, float]:
    a, b = (torch.randint(-31, 32, (SIDE, SIDE), device="cuda").to(torch.bfloat16) / 16 for _ in range(2))
    result = torch.empty_like(a)
    source, target = (torch.ones(COPIED_BYTES, dtype=torch.uint8, device="cuda") for _ in range(2))
    return {
        "gemm": calls_a_second(lambda: torch.matmul(a, b.T, out=result), 4) * 2 * SIDE**3 / 1e12,
        "memory_bw": calls_a_second(lambda: target.copy_(source), 1) * 2 * COPIED_BYTES / 1e9,
    }


def ours() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        command = [sys.argv[1], "gpu", "--duration", "15", "--out", run]
        only_the_first = {"CUDA_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "0"}
        subprocess.run(command, env=os.environ | only_the_first, stdout=subprocess.DEVNULL, check=False)
        records = map(json.loads, next(Path(run).glob("steps/*/*.jsonl")).read_text().splitlines())
        exam = next(record["exam"] for record in records if "exam" in record)
        return {reading["metric"]: reading["value"] for reading in exam["transcript"]["readings"]}


runs = [(ours(), peer()) for _ in range(RUNS)]
is_met = True
for metric in runs[0][1]:
    own, theirs = (max(run[side][metric] for run in runs) for side in range(2))
    print(f"{metric} {own:.5g}, PyTorch {theirs:.5g}: ratio {own / theirs:.3f}")
    is_met &= own / theirs >= AIM
sys.exit(not is_met)
