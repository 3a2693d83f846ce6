"""Checks a receipt of version 2. Usage: verify.py RECEIPT FILE SENDER NODE_URL"""

import json
import sys
from hashlib import sha256
from pathlib import Path
from urllib.request import Request, urlopen

receipt, data = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]).read_bytes()
sender, cited = sys.argv[3].lower(), receipt["transactions"][0]
if proof := receipt["anchor"]:
    leaf = b"\0" + bytes.fromhex(proof["salt"])
else:
    proof = receipt["blob"]
    leaf = bytes([2, proof["kind"]]) + receipt["index"].to_bytes(8, "big")
node = sha256(leaf + sha256(data).digest()).digest()
for step in proof["path"]:
    ((side, other),) = step.items()
    pair = bytes.fromhex(other) + node if side == "left" else node + bytes.fromhex(other)
    node = sha256(b"\1" + pair).digest()

call = {"jsonrpc": "2.0", "id": 1, "method": "eth_getTransactionByBlockNumberAndIndex"}
body = json.dumps(call | {"params": [hex(cited["block"]), hex(cited["position"])]}).encode()
tx = json.load(urlopen(Request(sys.argv[4], body, {"Content-Type": "application/json"})))["result"]
frame = bytes.fromhex(tx["input"][2:])
is_senders = tx["from"].lower() == tx["to"].lower() == sender
sys.exit(0 if is_senders and frame[:4] == b"L1W\2" and frame[5:37] == node else "not proven")
