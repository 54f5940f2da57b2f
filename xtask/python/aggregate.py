"""Prints how many seconds DuckDB takes for a query on a store's Parquet files.

Usage: aggregate.py STORE SQL
"""

import sys
import time

import duckdb


def seconds(store: str, sql: str) -> float:
    start = time.perf_counter()
    connection = duckdb.connect()
    for table in ["orders", "lineitem"]:
        connection.read_parquet(f"{store}/tables/public.{table}/*.parquet").create_view(table)
    connection.execute(sql).fetchall()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(seconds(sys.argv[1], sys.argv[2]))
