"""Read scanned pages with RapidOCR."""

import argparse
import json
from pathlib import Path

from rapidocr import RapidOCR
from stopwatch import stopwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pages", type=Path, help="a list of pictures, one on each line")
parser.add_argument("--params", type=json.loads, default={}, help="RapidOCR's settings, as JSON")
args = parser.parse_args()

engine = RapidOCR(params={"Global.log_level": "error", **args.params})

with stopwatch():
    for path in args.pages.read_text("utf-8").splitlines():
        lines = engine(path).txts or []
        print(json.dumps({"file": path, "text": " ".join(lines)}))
