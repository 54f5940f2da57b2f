"""The first half of the benchmark's export peer: each query's rows, by ADBC, to zstd Parquet.

Usage: export.py URL FOLDER QUERY...
"""

import os
import sys
from pathlib import Path

import adbc_driver_postgresql.dbapi as postgres
from pyarrow import parquet


def export(url: str, folder: Path, queries: list[str]) -> None:
    with postgres.connect(url) as connection, connection.cursor() as cursor:
        for number, query in enumerate(queries):
            cursor.execute(query)
            batches = cursor.fetch_record_batch()
            with (folder / f"{number}.parquet").open("wb") as file:
                with parquet.ParquetWriter(file, batches.schema, compression="zstd") as writer:
                    for batch in batches:
                        writer.write_batch(batch)
                file.flush()
                os.fsync(file.fileno())


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
