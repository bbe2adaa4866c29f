"""Read sentences aloud with Piper."""

import argparse
import json
import wave
from pathlib import Path

from piper import PiperVoice, SynthesisConfig
from stopwatch import stopwatch

VOICE = "models/piper/en_US-ljspeech-medium.onnx"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", type=Path, help="one on each line")
parser.add_argument("--model", default=VOICE)
parser.add_argument("--out", type=Path, default=Path("spoken"), help="where the wav files go")
parser.add_argument("--no-noise", action="store_true", help="speak the same way every time")
args = parser.parse_args()

voice = PiperVoice.load(args.model, config_path=f"{VOICE}.json")
config = SynthesisConfig()
if args.no_noise:
    config = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
args.out.mkdir(parents=True, exist_ok=True)

with stopwatch():
    for number, sentence in enumerate(args.sentences.read_text("utf-8").splitlines()):
        path = str(args.out / f"{number}.wav")
        with wave.open(path, "wb") as file:
            voice.synthesize_wav(sentence, file, syn_config=config)
        print(json.dumps({"file": path}))
