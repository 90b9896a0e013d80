"""service.py SECONDS: answers made-up requests with the standard library."""

import ast
import collections
import difflib
import inspect
import json
import re
import sys
import time
import zlib

SOURCE = inspect.getsource(difflib)[:20000]
WORDS = re.findall(r"[a-z_]+", SOURCE)


def view0() -> int:
    text = json.dumps(collections.Counter(WORDS).most_common(), indent=1)
    return len(json.loads(text)) + len(zlib.compress(text.encode()))


def view1() -> int:
    return len(ast.dump(ast.parse(inspect.getsource(difflib.Differ))))


def view2() -> int:
    return len(difflib.SequenceMatcher(None, WORDS[:800], WORDS[400:1200]).get_opcodes())


def route0() -> int:
    return view0() + 1


def route1() -> int:
    return view1() + 1


def route2() -> int:
    return view2() + 1


end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    for route in route0, route1, route2:
        route()
