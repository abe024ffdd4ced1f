"""Measure an artifact's load time, latency, throughput and memory.

inputs.py gathers what to run, sweep.py starts a process for each back end, and worker.py does the timing there.
"""

from edgernn.bench.inputs import workload
from edgernn.bench.system import machine
from edgernn.bench.timing import race, time_calls

__all__ = ["machine", "race", "time_calls", "workload"]
