#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Prints a rust-project.json: the kernel's own crates, and ours as Kbuild last compiled them."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

Crate = dict[str, Any]


def kernel_crates(project: Path, root: Path) -> list[Crate]:
    """The libraries, without the drivers that follow them, with paths as the host sees them."""
    crates = json.loads(project.read_text().replace('"/usr/', f'"{root}/usr/'))["crates"]
    last = [crate["display_name"] for crate in crates].index("kernel")
    return [{**crate, "is_workspace_member": False} for crate in crates[: last + 1]]


def our_crates(built: Path, kernel: Path, libraries: list[Crate]) -> list[Crate]:
    """Reads each crate's source and dependencies from the command that Kbuild recorded."""
    records = [path.read_text() for path in sorted(built.rglob(".*.o.cmd"))]
    roots = {
        Path(source[1]): record.splitlines()[0]
        for record in records
        if (source := re.search(r"^source_.* := (.*\.rs)$", record, re.MULTILINE))
    }
    names = [crate["display_name"] for crate in libraries] + [root.stem for root in roots]
    numbers = {name: number for number, name in enumerate(names)}
    return [
        {
            "display_name": root.stem,
            "root_module": str(root),
            "edition": "2021",
            "is_workspace_member": True,
            "cfg": [*libraries[-1]["cfg"], "MODULE"],
            "deps": [
                {"crate": numbers[name], "name": name}
                for name in ["core", *re.findall(r"--extern (\w+)", command)]
            ],
            "env": {
                "OBJTREE": str(kernel),
                "RUST_MODFILE": root.stem,
                "RDMA_RS_BINDINGS": str(built / "rust/bindings_generated.rs"),
            },
            "source": {"include_dirs": [str(root.parent), str(built / "rust")], "exclude_dirs": []},
        }
        for root, command in roots.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path, help="a kernel build tree, with its rust-project.json")
    parser.add_argument("built", type=Path, help="where our modules were built")
    parser.add_argument("root", type=Path, help="the root whose /usr holds the toolchain")
    args = parser.parse_args()
    libraries = kernel_crates(args.kernel / "rust-project.json", args.root)
    crates = libraries + our_crates(args.built, args.kernel, libraries)
    print(json.dumps({"sysroot": str(args.root / "usr"), "crates": crates}, indent=1))


if __name__ == "__main__":
    main()
