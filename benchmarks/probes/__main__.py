"""python -m benchmarks.probes MODULE.FUNCTION '[ARGUMENT, ...]' prints the result as its last line."""

import importlib
import json
import sys

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    result = getattr(importlib.import_module(f"benchmarks.probes.{module}"), function)(*json.loads(sys.argv[2]))
    print(f"\n{json.dumps(result)}")
