"""Public models, exported by Optimum as their users would. TORCH_PYTHON needs `optimum-onnx`."""

import os
import subprocess
import sys
from pathlib import Path

# By the name of its folder: the repository on Hugging Face, and Optimum's task.
MODELS = {
    "rerank": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "distilbert": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "auto"),
    "resnet": ("microsoft/resnet-50", "auto"),
    "resnet18": ("microsoft/resnet-18", "auto"),
    "vit": ("google/vit-base-patch16-224", "auto"),
    "smol": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "gpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "auto"),
}


def exported(name: str, models: Path) -> Path:
    """Return the folder of a model under `models`, and export it first if it is not there."""
    folder = models / name
    if not any(folder.glob("*.onnx")):
        repository, task = MODELS[name]
        python = os.environ.get("TORCH_PYTHON", sys.executable)
        command = [python, "-m", "optimum.exporters.onnx", "-m", repository, "--task", task, folder]
        subprocess.run(command, check=True, capture_output=True)
    return folder
