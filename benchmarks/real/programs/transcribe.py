"""Transcribe 16 kHz recordings with whisper-tiny, as Optimum exports it."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
import soundfile
from stopwatch import stopwatch
from tokenizers import Tokenizer

SAMPLES = 30 * 16_000  # Whisper always hears 30 seconds
WINDOW = 400
HOP = 160
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recordings", type=Path, help="a list of wav files, one on each line")
parser.add_argument("--encoder", default="models/whisper/encoder_model.onnx")
parser.add_argument("--decoder", default="models/whisper/decoder_model_merged.onnx")
parser.add_argument("--stop-spinning", action="store_true")
args = parser.parse_args()

options = ort.SessionOptions()
if args.stop_spinning:
    options.add_session_config_entry("session.force_spinning_stop", "1")
encoder = ort.InferenceSession(args.encoder, options, providers=["CPUExecutionProvider"])
decoder = ort.InferenceSession(args.decoder, options, providers=["CPUExecutionProvider"])
tokenizer = Tokenizer.from_file("models/whisper/tokenizer.json")
mel_filters = np.load("models/whisper/mel_filters.npy")
end_of_text = tokenizer.token_to_id("<|endoftext|>")


def log_mel(audio: np.ndarray) -> np.ndarray:
    padded = np.zeros(SAMPLES, np.float32)
    padded[: len(audio)] = audio
    centred = np.pad(padded, WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, WINDOW)[:SAMPLES:HOP]
    window = np.hanning(WINDOW + 1)[:-1].astype(np.float32)
    power = np.abs(np.fft.rfft(frames * window)) ** 2
    mel = np.log10((mel_filters.T @ power.T).clip(min=1e-10))
    mel = mel.clip(min=mel.max() - 8)
    return (mel / 4 + 1).astype(np.float32)


def transcribe(audio: np.ndarray) -> str:
    [encoded] = encoder.run(None, {"input_features": log_mel(audio)[np.newaxis]})
    feeds = {
        "encoder_hidden_states": encoded,
        "input_ids": np.array([[tokenizer.token_to_id(token) for token in PROMPT]]),
        "use_cache_branch": np.array([False]),
    }
    for each in decoder.get_inputs():
        if each.name.startswith("past_key_values"):
            feeds[each.name] = np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)

    tokens = []
    for step in range(MOST_TOKENS):
        logits, *cache = decoder.run(None, feeds)
        # The tokens after the end of text are languages and timestamps.
        token = int(logits[0, -1, : end_of_text + 1].argmax())
        if token == end_of_text:
            break
        tokens.append(token)
        feeds["input_ids"] = np.array([[token]])
        feeds["use_cache_branch"] = np.array([True])
        for output, value in zip(decoder.get_outputs()[1:], cache, strict=True):
            # Only the first step computes the cache of the cross-attention.
            if step == 0 or ".decoder." in output.name:
                feeds[output.name.replace("present", "past_key_values")] = value
    return tokenizer.decode(tokens).strip()


with stopwatch():
    for path in args.recordings.read_text("utf-8").splitlines():
        audio, _ = soundfile.read(path, dtype="float32")
        print(json.dumps({"file": path, "text": transcribe(audio)}))
