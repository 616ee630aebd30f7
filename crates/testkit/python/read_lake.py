"""Reads lake tables with outside engines and compares them with PostgreSQL.

The argument names a file with one JSON request; the answer goes to stdout. Values meet in PostgreSQL's own
text form, so that no driver's conversion can hide a difference.
"""

import datetime
import functools
import importlib.resources
import json
import re
import struct
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg
import pyarrow as pa

if TYPE_CHECKING:
    import duckdb

ADDED = "_wakelog_"
SESSION = {
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "client_encoding": "UTF8",
    "extra_float_digits": "3",
}
FLOAT4_OIDS = (700, 1021)
ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)


def read_pyiceberg(folder: str, condition: str) -> pa.Table:
    from pyiceberg.table import StaticTable

    return StaticTable.from_metadata(folder).scan(row_filter=condition).to_arrow()


@functools.cache
def duckdb_session() -> "duckdb.DuckDBPyConnection":
    import duckdb

    session = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("avro", "iceberg"):
        package = Path(str(importlib.resources.files(f"duckdb_extension_{name}")))
        session.load_extension(str(next(package.rglob("*.duckdb_extension"))))
    session.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return session


def read_duckdb(folder: str, condition: str) -> pa.Table:
    return duckdb_session().execute(f"from iceberg_scan(?) where {condition}", [folder]).to_arrow_table()


READERS = {"pyiceberg": read_pyiceberg, "duckdb": read_duckdb}


def canonical(value: Any) -> Any:
    """A reader's value as PostgreSQL prints it, except for what JSON holds exactly, and floats."""
    match value:
        case None | bool() | int() | str():
            return value
        case list():
            return tuple(map(canonical, value))
        case Decimal():
            return format(value, "f")
        case bytes():
            return "\\x" + value.hex()
        case datetime.datetime() | datetime.time():
            text = str(value.replace(tzinfo=None))
            return (text.rstrip("0") if value.microsecond else text) + ("+00" if value.tzinfo else "")
        case _:
            return str(value)


def parser(lake_type: pa.DataType, oid: int) -> Callable[[str], Hashable]:
    """Turns PostgreSQL's text into what `canonical` gives for that value in a column of `lake_type`.

    Text that has no exact counterpart there stays as it is, and so can only equal a `_wakelog_original`.
    """
    if pa.types.is_list(lake_type) or pa.types.is_large_list(lake_type):
        return functools.partial(parse_array, parser(lake_type.value_type, oid))
    if pa.types.is_boolean(lake_type):
        return lambda text: {"t": True, "f": False}.get(text, text)
    if pa.types.is_integer(lake_type):
        return lambda text: int(text) if text.lstrip("-").isdigit() else text
    if pa.types.is_decimal(lake_type):
        return functools.partial(parse_decimal, lake_type.scale)
    if pa.types.is_floating(lake_type):
        if oid in FLOAT4_OIDS:
            return lambda text: str(struct.unpack("f", struct.pack("f", float(text)))[0])
        return lambda text: str(float(text))
    return str


def parse_decimal(scale: int, text: str) -> str:
    if not re.fullmatch(r"-?\d+(\.\d+)?", text):
        return text
    padded = format(Decimal(text), f".{scale}f")
    return padded if Decimal(padded) == Decimal(text) else text


def parse_array(parse: Callable[[str], Hashable], text: str) -> Hashable:
    if not text.startswith("{") or text.startswith("{{"):
        return text
    return tuple(
        None if bare == "NULL" else parse(bare or re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL))
        for quoted, bare in ELEMENT.findall(text[1:-1])
    )


def source_query(source: psycopg.Connection, table: dict[str, str]) -> str:
    if "query" in table:
        return table["query"]
    # A partitioned table holds its partitions' rows; a parent by inheritance holds only its own.
    query = """select format('table %%s %%s', case relkind when 'r' then 'only' end, oid::regclass)
               from pg_class where oid = %s::regclass"""
    return source.execute(query, [table["table"]]).fetchone()[0]


def difference(lake: pa.Table, source: psycopg.pq.abc.PGresult) -> str | None:
    lake_names = [name for name in lake.column_names if not name.startswith(ADDED)]
    source_names = [source.fname(column).decode() for column in range(source.nfields)]
    names = [name if name in lake_names else name.lower() for name in source_names]
    if sorted(names) != sorted(lake_names):
        return f"its columns are {lake_names}, and the source's are {source_names}"

    originals = []
    if ADDED + "original" in lake.column_names:
        originals = [json.loads(text or "{}") for text in lake[ADDED + "original"].to_pylist()]
    expected, found = [], []
    for column, name in enumerate(names):
        parse = parser(lake.schema.field(name).type, source.ftype(column))
        texts = (source.get_value(row, column) for row in range(source.ntuples))
        expected.append([None if text is None else parse(text.decode()) for text in texts])
        values = [canonical(value) for value in lake[name].to_pylist()]
        for row, original in enumerate(originals):
            if name in original:
                values[row] = parse(original[name])
        found.append(values)

    expected_rows, found_rows = Counter(zip(*expected, strict=True)), Counter(zip(*found, strict=True))
    if expected_rows == found_rows:
        return None
    lines = [f"{lake.num_rows} rows against the source's {source.ntuples}, of {names}"]
    for label, rows in (("missing", expected_rows - found_rows), ("extra", found_rows - expected_rows)):
        lines.append(f"  {rows.total()} {label}")
        lines += [f"    {row!r:.600}" for row in sorted(rows, key=repr)[:5]]
    return "\n".join(lines)


def compare(request: dict[str, Any]) -> list[str]:
    differences = []
    options = " ".join(f"-c {name}={value}" for name, value in SESSION.items())
    with psycopg.connect(request["url"], options=options, connect_timeout=60) as source:
        for table in request["tables"]:
            result = source.execute(source_query(source, table)).pgresult
            for reader in request["readers"]:
                if found := difference(READERS[reader](table["folder"], "true"), result):
                    differences.append(f"{table['folder']} by {reader}: {found}")
    return differences


def rows(request: dict[str, Any]) -> list[dict[str, Any]]:
    table = READERS[request["reader"]](request["folder"], request["filter"])
    return [{name: canonical(value) for name, value in row.items()} for row in table.to_pylist()]


def aggregate(request: dict[str, Any]) -> str:
    query = f"select cast(({request['expression']}) as text) from iceberg_scan(?)"
    return duckdb_session().execute(query, [request["folder"]]).fetchone()[0]


if __name__ == "__main__":
    request = json.loads(Path(sys.argv[1]).read_bytes())
    json.dump({"compare": compare, "rows": rows, "aggregate": aggregate}[request["do"]](request), sys.stdout)
