# SPDX-License-Identifier: GPL-2.0
"""Checks every ICRC in a capture of RoCEv2 packets against scapy's.

usage: check_icrc.py CAPTURE SENDER-ADDRESS...
"""

import sys
from collections import Counter

from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

# Fewer than this from any sender means that the capture missed the traffic.
MIN_PACKETS = 40


def main(capture: str, senders: list[str]) -> int:
    seen: Counter[str] = Counter()
    wrong = 0
    for number, (frame, _) in enumerate(RawPcapReader(capture), start=1):
        packet = Ether(frame)
        sender = packet.payload.src
        seen[sender] += 1
        expected = packet[BTH].compute_icrc(b"")
        if frame[-4:] != expected:
            wrong += 1
            print(f"packet {number} from {sender}: {frame[-4:].hex()}, not {expected.hex()}")

    for sender in senders:
        print(f"{seen[sender]} packets from {sender}")
    return 1 if wrong or any(seen[sender] < MIN_PACKETS for sender in senders) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
