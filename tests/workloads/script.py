"""script.py STEP SECONDS: keeps CPython busy under known callers."""

import asyncio
import os
import sys
import threading
import time
import zlib
from typing import Any, Callable, Dict, Iterator


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


class Ordered:
    def __init__(self, seconds: float) -> None:
        sorted([seconds], key=self.größe)

    def größe(self, seconds: float) -> float:
        spin(seconds)
        return seconds


def produce(seconds: float) -> Iterator[Ordered]:
    yield Ordered(seconds)


async def inner(seconds: float) -> None:
    await asyncio.sleep(0)
    list(produce(seconds))


async def outer(seconds: float) -> None:
    await inner(seconds)


def chain(seconds: float) -> None:
    asyncio.run(outer(seconds))


def squeeze(seconds: float) -> None:
    """Runs with the GIL released."""
    noise, end = os.urandom(1 << 18), time.thread_time() + seconds
    while time.thread_time() < end:
        zlib.compress(noise)


def threads(seconds: float) -> None:
    both = [threading.Thread(target=work, args=[seconds / 2]) for work in (spin, squeeze)]
    for thread in both:
        thread.start()
    for thread in both:
        thread.join()


def workers(seconds: float) -> None:
    spin(0.05)
    for _ in range(20):
        if os.fork() == 0:
            Ordered(seconds / 20)
            os._exit(0)
        os.wait()


def call_red(function: Callable[[], None]) -> None:
    function()


def call_tan(function: Callable[[], None]) -> None:
    function()


def churn(seconds: float) -> None:
    """The functions differ in nothing but their names, so each takes the last one's memory."""
    for turn in range(round(seconds / 0.2)):
        colour, caller = [("red", call_red), ("tan", call_tan)][turn % 2]
        names: Dict[str, Any] = {"spin": spin}
        exec(compile(f"def made_{colour}(): spin(0.2)", f"{colour}.py", "exec"), names)
        caller(names[f"made_{colour}"])
        names.clear()


def descend(levels: int, seconds: float) -> None:
    if levels > 0:
        descend(levels - 1, seconds)
    else:
        spin(seconds)


def deep(seconds: float) -> None:
    sys.setrecursionlimit(2000)
    descend(int(sys.argv[3]), seconds)


def rename(name: str) -> None:
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)


# A profiler that has only just started has yet to read the interpreter's file.
spin(0.1)
time.sleep(0.3)
rename("busy")
globals()[sys.argv[1]](float(sys.argv[2]))
rename("done")
