"""Creates a container in Azurite, which has no other way to get one.

Usage: create_container.py ADDRESS ACCOUNT KEY CONTAINER
"""

import base64
import hmac
import sys
from email.utils import formatdate
from http.client import HTTPConnection


def create(address: str, account: str, key: str, container: str) -> None:
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    path = f"/{account}/{container}"
    unset_standard_headers = [""] * 11
    own_headers = [f"{name}:{value}" for name, value in headers.items()]
    signed = "\n".join(["PUT", *unset_standard_headers, *own_headers, f"/{account}{path}", "restype:container"])
    signature = base64.b64encode(hmac.digest(base64.b64decode(key), signed.encode(), "sha256")).decode()
    connection = HTTPConnection(address)
    headers["Authorization"] = f"SharedKey {account}:{signature}"
    connection.request("PUT", f"{path}?restype=container", headers=headers)
    response = connection.getresponse()
    if response.status != 201:
        sys.exit(f"Azurite answered {response.status}: {response.read().decode()}")


if __name__ == "__main__":
    create(*sys.argv[1:])
