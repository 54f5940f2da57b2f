"""Prints the files under a folder that hold a text, as they are or decoded.

Usage: find_text.py FOLDER TEXT
"""

import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet

folder, text = Path(sys.argv[1]), sys.argv[2].encode()


def unpacked(data):
    return pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd").read()


def forms(path):
    data = path.read_bytes()
    yield data
    if data.startswith(b"PAR1"):
        yield str(pyarrow.parquet.ParquetFile(path).read().to_pylist()).encode()
    if path.suffix == ".zst":
        yield unpacked(data)
    if path.name == "catalog.db":
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(path.parent, Path(scratch) / "copy") / path.name
            for (keys,) in sqlite3.connect(copy).execute("SELECT root_keys FROM audit WHERE root_keys IS NOT NULL"):
                yield unpacked(keys)


for file in sorted(folder.rglob("*")):
    if file.is_file() and any(text in form for form in forms(file)):
        print(file)
