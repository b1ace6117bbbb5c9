"""The first job of loop.py as a child of the `exec` sink."""

import json
import sys


def main() -> None:
    total = 0
    rejected = []
    for line in sys.stdin:
        call = json.loads(line)
        if call["call"] == "record":
            cents = call["value"]["cents"]
            if cents < 0:
                place = {name: call[name] for name in ("topic", "partition", "offset")}
                rejected.append(place | {"error": "the order is negative"})
            else:
                total += cents
        elif call["call"] == "flush":
            print(json.dumps({"id": call["id"], "rejected": rejected}), flush=True)
            rejected = []
    print(total, file=sys.stderr)


main()
