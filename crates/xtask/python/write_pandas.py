"""The peer for Snowflake: the official driver's write_pandas into a temporary table, and then MERGE.

The changes are the difference between the orders in load.csv and those in merge.csv.
"""

import sys
import time

import duckdb
import pandas
from driver import connect
from snowflake.connector.pandas_tools import write_pandas

# Each column's type in Snowflake, and in the DataFrame.
COLUMNS = {
    "ID": ("INT", "BIGINT"),
    "CUSTOMER_ID": ("INT", "INT"),
    "STATUS": ("TEXT", "TEXT"),
    "TOTAL": ("NUMBER(12,2)", "DECIMAL(12,2)"),
    "QTY": ("INT", "INT"),
    "NOTE": ("TEXT", "TEXT"),
    "TAGS": ("VARIANT", "TEXT"),
    "UID": ("TEXT", "TEXT"),
    "PAID": ("BOOLEAN", "BOOLEAN"),
    "CREATED_AT": ("TIMESTAMP_LTZ", "TIMESTAMPTZ"),
    "UPDATED_AT": ("TIMESTAMP_LTZ", "TIMESTAMPTZ"),
}
DEFINITION = ", ".join(f"{name} {types[0]}" for name, types in COLUMNS.items())
VALUES = {name: f"s.{name}" for name in COLUMNS} | {"TAGS": "PARSE_JSON(s.TAGS)"}
MERGE = f"""MERGE INTO ORDERS AS t USING CHANGES AS s ON t.ID = s.ID
    WHEN MATCHED AND s.GONE THEN DELETE
    WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = {value}" for name, value in VALUES.items())}
    WHEN NOT MATCHED AND NOT s.GONE THEN INSERT ({", ".join(VALUES)}) VALUES ({", ".join(VALUES.values())})"""


def changes(step: str) -> pandas.DataFrame:
    types = {name: types[1] for name, types in COLUMNS.items()}
    old, new = (f"read_csv('{name}.csv', header = true, columns = {types})" for name in ("load", "merge"))
    query = f"SELECT *, false AS GONE FROM {old}"
    if step == "merge":
        query = f"""SELECT *, false AS GONE FROM (FROM {new} EXCEPT FROM {old})
            UNION ALL BY NAME SELECT ID, true AS GONE FROM {old} WHERE ID NOT IN (SELECT ID FROM {new})"""
    return duckdb.sql(query).to_arrow_table().to_pandas(types_mapper=pandas.ArrowDtype)


def run(step: str, url: str) -> float:
    frame, connection = changes(step), connect(url)
    cursor = connection.cursor()
    cursor.execute(f"CREATE TABLE IF NOT EXISTS ORDERS ({DEFINITION})")
    started = time.perf_counter()
    cursor.execute(f"CREATE TEMPORARY TABLE CHANGES ({DEFINITION.replace('VARIANT', 'TEXT')}, GONE BOOLEAN)")
    write_pandas(connection, frame, "CHANGES", use_logical_type=True)
    cursor.execute(MERGE)
    cursor.execute("DROP TABLE CHANGES")
    return time.perf_counter() - started


if __name__ == "__main__":
    print(run(*sys.argv[1:]))
