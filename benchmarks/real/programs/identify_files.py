"""Tell the types of files from their content, with Magika."""

import argparse
import json
from pathlib import Path

from magika import Magika
from stopwatch import stopwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", type=Path, help="a list of files, one on each line")
parser.add_argument("--model", type=Path, help="a folder with a model other than Magika's own")
args = parser.parse_args()

magika = Magika(model_dir=args.model)

with stopwatch():
    for path in args.files.read_text("utf-8").splitlines():
        result = magika.identify_path(path)
        label = str(result.output.label)
        print(json.dumps({"file": path, "label": label, "probability": round(result.score, 3)}))
