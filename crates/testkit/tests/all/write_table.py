"""Writes, with pyiceberg alone, the table that the tests of the readers expect."""

import datetime as dt
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

folder = Path(sys.argv[1])
latest = str(folder / "metadata/v1.metadata.json")
io = PyArrowFileIO()


class Folder(NoopCatalog):
    def commit_table(self, table, requirements, updates):
        metadata = update_table_metadata(table.metadata, updates)
        ToOutputFile.table_metadata(metadata, io.new_output(latest))
        (folder / "metadata/version-hint.text").write_text("1")
        return CommitTableResponse(metadata=metadata, metadata_location=latest)


def column(value, kind=None):
    return pa.array([value, None, None], kind)


rows = pa.table(
    {
        "id": [1, 2, 2],
        "paid": column(True),
        "total": column(Decimal("1.50"), pa.decimal128(30, 2)),
        "ratio": column(0.1, pa.float32()),
        "zero": column(-0.0),
        "note": column(""),
        "raw": column(b"\x00\xff"),
        "uid": column(uuid.UUID(int=1).bytes, pa.uuid()),
        "day": column(dt.date(9999, 12, 31)),
        "clock": column(dt.time(1, 2, 30, 400_000)),
        "at": column(dt.datetime(1, 1, 1, 0, 0, 0, 10), pa.timestamp("us", "UTC")),
        "tags": column(['a,"b\\', None, "NULL", ""]),
        "_wakelog_original": column('{"day": "infinity"}'),
    }
)
schema = Catalog._convert_schema_if_needed(rows.schema)
empty = new_table_metadata(schema, UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER, str(folder))
Table(("public", "t"), empty, latest, io, Folder("folder")).append(rows)
