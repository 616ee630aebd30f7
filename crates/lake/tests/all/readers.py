"""Answers each request on stdin with a file of Arrow batches, so that the readers start only once."""

import json
import runpy
import sys
import traceback

import pyarrow as pa

SHARED = runpy.run_path(sys.argv[1])
READERS = SHARED["READERS"]
# Otherwise UUIDs come as text.
SHARED["duckdb_session"]().execute("set arrow_lossless_conversion = true")

for line in sys.stdin:
    request = json.loads(line)
    try:
        table = READERS[request["reader"]](request["folder"], request["filter"])
        with pa.ipc.new_stream(request["answer"], table.schema) as answer:
            answer.write_table(table)
        print(json.dumps(None), flush=True)
    except Exception:
        print(json.dumps(traceback.format_exc()), flush=True)
