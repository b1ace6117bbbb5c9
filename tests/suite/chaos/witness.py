"""`witness.py JOURNAL MEMBER`: an exec handler that appends each call to a journal that all members share."""

import json
import os
import sys

journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
who = b'{"member":%d,"worker":%d,' % (int(sys.argv[2]), int(os.environ["PINLANE_WORKER"]))
for line in sys.stdin.buffer:
    if not line.endswith(b"\n"):
        break
    os.write(journal, who + line[1:])
    call = json.loads(line)
    if "id" in call:
        os.write(1, b'{"id":%d}\n' % call["id"])
