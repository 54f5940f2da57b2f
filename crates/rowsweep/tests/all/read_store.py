"""Prints a table's rows as sorted lines of JSON, knowing only docs/format.md. Usage: read_store.py STORE FOLDER"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq
from blake3 import blake3

EXACT_FORMS = {"integer": int, "real": float, "text": str, "text_hex": bytes.fromhex, "blob_hex": bytes.fromhex}


def check(data: bytes, expected: str, what: object) -> None:
    if blake3(data).hexdigest()[:32] != expected:
        sys.exit(f"{what} does not match its hash")


def replay(store: Path) -> tuple[list[dict], list[dict]]:
    """The store's shapes and data files."""
    shapes, files, last_batch, reconciled = [], {}, 0, 0
    for number, path in enumerate(sorted(store.glob("log/" + "[0-9]" * 20 + ".json"))):
        raw = path.read_bytes()
        record = json.loads(raw)
        if int(path.stem) != number or record["format"] != 1:
            sys.exit(f"{path} is not entry {number} of format 1")
        check(raw.partition(b'"body":')[2][:-1], record["hash"], path)
        [(name, entry)] = record["body"].items()
        if name == "started":
            shapes += entry["new_shapes"]
        elif name == "batch":
            files |= {file["path"]: file for file in entry["files"]}
            last_batch = number
        elif name == "rewritten":
            for removed in entry["removed"]:
                del files[removed]
            files |= {file["path"]: file for file in entry["added"]}
            reconciled = entry["reconciled"] or reconciled
    if last_batch > reconciled:
        sys.exit(f"{store} is not tidy")
    return shapes, list(files.values())


def names(shape: dict) -> dict[str, str]:
    """The names of the columns that are not addresses, by their fields."""
    columns = zip(shape["fields"], shape["columns"], strict=True)
    return {field: column["name"] for field, column in columns if not column.get("address")}


def rows_of(path: Path, file: dict, shape: dict) -> Iterator[dict]:
    data, offset = path.read_bytes(), 4
    for place, piece in enumerate(file["pieces"]):
        check(data[offset : offset + piece["bytes"]], piece["hash"], f"piece {place} of {path}")
        offset += piece["bytes"]
    check(data[offset:], file["footer_hash"], f"the footer of {path}")
    for row in pq.ParquetFile(path).read().to_pylist():
        for field, exact in json.loads(row.pop("_rowsweep_exact") or "{}").items():
            [(form, text)] = exact.items()
            row[field] = EXACT_FORMS[form](text)
        yield {name: row[field] for field, name in names(shape).items()}


def main(store: Path, folder: str) -> None:
    shapes, files = replay(store)
    nulls = {name: None for shape in shapes if shape["folder"] == folder for name in names(shape).values()}
    if not nulls:
        sys.exit(f"{store} has no table with the folder {folder}")
    shown = [file for file in files if shapes[file["shape"]]["folder"] == folder and not file.get("hidden")]
    rows = (nulls | row for file in shown for row in rows_of(store / file["path"], file, shapes[file["shape"]]))
    for line in sorted(json.dumps(row, sort_keys=True, default=str) for row in rows):
        print(line)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
