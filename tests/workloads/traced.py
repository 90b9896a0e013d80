"""traced.py MS: runs step_K in a span of Datadog's tracer, and prints each span's K and IDs."""

import importlib
import sys
import time


def spin() -> None:
    end = time.thread_time() + 0.002
    while time.thread_time() < end:
        sum(range(2000))


def step_0() -> None:
    spin()


def step_1() -> None:
    spin()


def step_2() -> None:
    spin()


def main(milliseconds: int) -> None:
    tracer = importlib.import_module("ddtrace.trace").tracer
    end, turn = time.thread_time() + milliseconds / 1000, 0
    while time.thread_time() < end:
        turn = (turn + 1) % 3
        with tracer.trace("step") as span:
            [step_0, step_1, step_2][turn]()
        print(f"{span.trace_id:032x} {span.span_id:016x} {turn}")


main(int(sys.argv[1]))
