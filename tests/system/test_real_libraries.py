"""`watch` on programs that use ONNX Runtime through published libraries."""

import pytest
from programs import warnings_of

import workbench as wb

OCR = """
import cv2, numpy as np
from rapidocr import RapidOCR
engine = RapidOCR(params={"Global.log_level": "error"})
for height, lines in ((200, ["total 12"]), (200, ["invoice 7", "date"]), (300, ["price 345"])):
    image = np.full((height, 400, 3), 255, np.uint8)
    for place, line in enumerate(lines):
        cv2.putText(image, line, (20, 50 + 60 * place), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    print(*engine(image).txts)
"""
EMBEDDING = """
from pathlib import Path
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import hf_hub_download
name = "Xenova/all-MiniLM-L6-v2"
files = ["tokenizer_config", "special_tokens_map", "tokenizer", "config"]
for file in ["onnx/model.onnx", *(f"{each}.json" for each in files)]:
    folder = Path(hf_hub_download(name, file)).parent
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
model = TextEmbedding(name, specific_model_path=str(folder))
print(len(list(model.embed([f"sentence {n}" for n in range(10)], batch_size=4))))
"""


@pytest.mark.network
def test_real_programs_on_rapidocr_and_fastembed(tmp_path, library_python, capfd):
    ocr = wb.watch([library_python, "-c", OCR], out=tmp_path / "ocr")
    assert capfd.readouterr().out.split("\n")[:3] == ["total 12", "invoice 7 date", "price 345"]
    assert [(session.instances, session.runs) for session in ocr.sessions] == [(1, 3)] * 3
    assert [len(session.shapes) for session in ocr.sessions[:2]] == [2, 2] and not warnings_of(ocr)
    assert all("rapidocr" in session.made_at[0] for session in ocr.sessions)

    [session] = wb.watch([library_python, "-c", EMBEDDING], out=tmp_path / "embed").sessions
    runs_by_batch = [(shape.inputs["input_ids"][0], shape.runs) for shape in session.shapes]
    assert runs_by_batch == [(4, 2), (2, 1)]
    assert wb.select(session.model, "cpu", inputs=session.inputs, budget=0.3).inputs_checked == 3
