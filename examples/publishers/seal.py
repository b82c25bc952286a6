"""Seals standard input for a tenant: python3 seal.py PUBLIC_KEY TENANT < password.txt

It needs pyrage. Write the result as a variable's `value`, with `sealed` set to true.
"""

import base64
import sys

import pyrage


def seal(public_key: str, tenant_id: str, value: str) -> str:
    # The tenant's id in front keeps the value from opening for any other tenant.
    plain = f"{tenant_id}\n{value}".encode()
    encoded = base64.b64encode(pyrage.encrypt(plain, [pyrage.x25519.Recipient.from_str(public_key)])).decode()
    lines = [encoded[start : start + 64] for start in range(0, len(encoded), 64)]
    return "\n".join(["-----BEGIN AGE ENCRYPTED FILE-----", *lines, "-----END AGE ENCRYPTED FILE-----"])


if __name__ == "__main__":
    print(seal(sys.argv[1], sys.argv[2], sys.stdin.read()))
