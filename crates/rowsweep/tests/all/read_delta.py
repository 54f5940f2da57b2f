"""Prints a Delta table's rows as DuckDB and as deltalake read them, as one JSON object. Values are text.

Usage: read_delta.py FOLDER COLUMN...
"""

import datetime
import json
import sys
from pathlib import Path

import deltalake
import duckdb
import duckdb_extension_delta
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
query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(folder))
by_deltalake = pyarrow.table(query.execute(f"SELECT {columns} FROM t").read_all())
print(json.dumps({"duckdb": lines(by_duckdb), "deltalake": lines(by_deltalake)}))
