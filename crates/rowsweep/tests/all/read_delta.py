"""Prints a Delta table's rows as DuckDB, deltalake and Polars read them, as one JSON object. Values are text.

Usage: read_delta.py FOLDER COLUMN...
"""

import datetime
import json
import sys
from pathlib import Path

import deltalake
import duckdb
import duckdb_extension_delta
import polars
import pyarrow


def text(value):
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    return value.hex() if isinstance(value, bytes) else str(value)


def lines(table):
    return sorted("|".join(text(value) for value in row.values()) for row in table.to_pylist())


folder, columns = sys.argv[1], ", ".join(f'"{name}"' for name in sys.argv[2:])
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.load_extension(str(next(Path(duckdb_extension_delta.__file__).parent.rglob("delta.duckdb_extension"))))
by_duckdb = connection.execute(f"SELECT {columns} FROM delta_scan(?)", [folder]).to_arrow_table()
delta = deltalake.DeltaTable(folder)
query = deltalake.QueryBuilder().register("t", delta)
by_deltalake = pyarrow.table(query.execute(f"SELECT {columns} FROM t").read_all())
# Polars refuses a table with column mapping.
is_mapped = "delta.columnMapping.mode" in delta.metadata().configuration
by_polars = None if is_mapped else lines(polars.read_delta(folder).select(sys.argv[2:]).to_arrow())
print(json.dumps({"duckdb": lines(by_duckdb), "deltalake": lines(by_deltalake), "polars": by_polars}))
