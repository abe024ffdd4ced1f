"""Change an artifact as someone who also mends its checksums would."""

import json

from edgernn.artifact.manifest import checksum, signed


def resign(folder, change=lambda content: None):
    content = json.loads((folder / "manifest.json").read_bytes())
    del content["manifest_checksum"]
    content["checksums"] = {name: checksum((folder / name).read_bytes()) for name in content["checksums"]}
    change(content)
    (folder / "manifest.json").write_bytes(signed(content))
