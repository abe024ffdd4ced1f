"""Convert the models of other_models.py, for gpu.py: python benchmarks/convert_other_models.py OUTPUT_DIRECTORY"""

import re
import sys
from pathlib import Path

from other_models import other_models

from edgernn_build import convert

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, model in other_models():
        directory = Path(sys.argv[1], re.sub(r"\W+", "-", name).strip("-").lower())
        convert(model, directory)
        model.save(directory / "model.keras")  # the weights for the PyTorch baseline
