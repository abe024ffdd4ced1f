"""Score a file of texts, one a line, on a local Dask cluster. Point the Client at yours to use more machines.

python examples/dask_scoring.py artifacts/sarcasm headlines.txt scored
"""

import json
import sys
from dataclasses import asdict

import dask.bag
from dask.distributed import Client

import edgernn


def score(lines: list[str], model: edgernn.Model) -> list[str]:
    texts = [line.rstrip("\r\n") for line in lines]
    answers = [{"error": str(r)} if isinstance(r, edgernn.InputError) else asdict(r) for r in model.predict_each(texts)]
    return [json.dumps({"input": text, **answer}) for text, answer in zip(texts, answers)]


if __name__ == "__main__":
    artifact, source, target = sys.argv[1:]
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        # A model pickles with its files, so the workers need no copy of the folder.
        model = client.scatter(edgernn.load(artifact, device="cpu"), broadcast=True)
        parts = dask.bag.read_text(source, blocksize="4MB").to_delayed()
        scored = dask.bag.from_delayed([dask.delayed(score)(part, model) for part in parts])
        scored.to_textfiles(f"{target}/*.jsonl")
