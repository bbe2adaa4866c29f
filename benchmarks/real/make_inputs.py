"""Makes the programs' inputs, in the present folder: `make_inputs.py NAME`.

`data/NAME/` gets three lists, with one input on each line. `seen.txt` is recorded, and calibrates
the models that are tuned by hand. `unseen.txt` shares no line with it, and checks the task.
`timed.txt` is the start of `unseen.txt`.
"""

import ast
import json
import random
import shutil
import sys
import sysconfig
import textwrap
from pathlib import Path

import matplotlib
import skimage.data
import sklearn.datasets
import soundfile
from make_models import forest_table
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly

# Model-written, as are the topics.
SENTENCES = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
TOPICS = """
    volcanoes, honey bees, the Roman Empire, black holes, bread, the piano, vaccines, chess,
    glaciers, bicycles, the Moon, coral reefs, inflation, the printing press, sleep, rainbows,
    electric cars, tea, whales, the Olympic Games, earthquakes, libraries, deserts, jazz,
    the human heart, bridges, recycling, maps
"""
QUESTIONS = [
    "Tell me about {}.",
    "What should a child know about {}? Explain it in simple words.",
    "Write a paragraph about {} for a school magazine.",
    "I have to give a talk tomorrow about {}. Which facts would surprise my audience most?",
]
FONTS = ["DejaVuSans.ttf", "DejaVuSerif.ttf", "STIXGeneral.ttf", "DejaVuSansMono.ttf"]


def write_lists(folder: Path, lines: list[str], *, seen: int, timed: int) -> None:
    """Give the first lines to the seen set, and the rest to the unseen."""
    unseen = lines[seen:]
    if set(lines[:seen]) & set(unseen):
        raise ValueError(f"An input in {folder} is both seen and unseen.")
    # `seen.txt` is last, since it marks the folder as complete.
    lists = {"timed": unseen[:timed], "unseen": unseen, "seen": lines[:seen]}
    for name, chosen in lists.items():
        (folder / f"{name}.txt").write_text("\n".join(chosen) + "\n", "utf-8")


def docstrings() -> list[tuple[str, str]]:
    """Return summaries from Python's standard library, each with the passage that follows it."""
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(library.glob("*.py"))
    for package in ("asyncio", "email", "http", "importlib", "logging", "unittest", "urllib"):
        files += sorted((library / package).glob("*.py"))

    summaries = {}
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if not isinstance(node, ast.FunctionDef | ast.ClassDef):
                continue
            summary, _, rest = (ast.get_docstring(node) or "").partition("\n\n")
            words = rest.split()
            # With these lengths, about a third of a batch is padding.
            if len(words) >= 24 and ">>>" not in rest and rest.isascii():
                summaries[" ".join(words[:70])] = " ".join(summary.split()[:16])
    pairs = [(summary, passage) for passage, summary in summaries.items()]
    random.shuffle(pairs)
    return pairs


def recordings(folder: Path) -> None:
    voice = PiperVoice.load("models/piper/en_US-ljspeech-medium.onnx")
    files = []
    for number, sentence in enumerate(SENTENCES[:36]):
        speed = random.uniform(0.9, 1.1)
        config = SynthesisConfig(length_scale=speed, noise_scale=0.0, noise_w_scale=0.0)
        [speech] = voice.synthesize(sentence, config)
        file = folder / f"{number}.wav"
        audio = resample_poly(speech.audio_float_array, 16_000, speech.sample_rate)
        soundfile.write(file, 0.8 * audio, 16_000)
        file.with_suffix(".truth").write_text(sentence, "utf-8")
        files.append(str(file))
    write_lists(folder, files, seen=12, timed=6)


def questions(folder: Path) -> None:
    lines = []
    for number, topic in enumerate(TOPICS.split(",")):
        lines.append(QUESTIONS[number % len(QUESTIONS)].format(topic.strip()))
    write_lists(folder, lines, seen=8, timed=5)


def sentences(folder: Path) -> None:
    write_lists(folder, SENTENCES, seen=16, timed=16)


def photographs(folder: Path) -> None:
    samples = Path(skimage.data.__file__).parent
    names = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg"]
    names += ["motorcycle_left.png", "motorcycle_right.png"]
    sources = [samples / name for name in names]
    sources += sklearn.datasets.load_sample_images().filenames
    sources.append(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))
    pictures = [Image.open(source).convert("RGB") for source in sources]

    files = []
    for number in range(520):
        picture = pictures[number % len(pictures)]
        side = int(min(picture.size) * random.uniform(0.5, 0.95))
        left = random.randint(0, picture.width - side)
        top = random.randint(0, picture.height - side)
        crop = picture.crop((left, top, left + side, top + side))
        if random.random() < 0.5:
            crop = ImageOps.mirror(crop)
        file = folder / f"{number}.jpg"
        crop.save(file, quality=90)
        files.append(str(file))
    write_lists(folder, files, seen=160, timed=100)


def searches(folder: Path) -> None:
    pairs = docstrings()
    seen = 64
    lines = []
    for pool, count in [(pairs[::2], seen), (pairs[1::2], 160)]:
        for query, answer in pool[:count]:
            others = [passage for _, passage in pool if passage != answer]
            passages = [answer, *random.sample(others, 7)]
            random.shuffle(passages)
            lines.append(json.dumps({"query": query, "passages": passages}))
    write_lists(folder, lines, seen=seen, timed=36)


def rows(folder: Path) -> None:
    features, _ = forest_table("use")
    lines = [",".join(f"{value:.4f}" for value in row) for row in features.tolist()]
    write_lists(folder, lines, seen=20_000, timed=len(lines))


def pages(folder: Path) -> None:
    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    prose = [passage for _, passage in docstrings() if len(passage.split()) >= 60]
    files = []
    for number, passage in enumerate(prose[:18]):
        lines = textwrap.wrap(passage, 44)[:8]
        font = ImageFont.truetype(fonts / FONTS[number % len(FONTS)], random.randint(20, 26))
        page = Image.new("L", (800, 736), 240)
        ImageDraw.Draw(page).text((40, 60), "\n".join(lines), 30, font, spacing=40)
        page = page.rotate(random.uniform(-1, 1), Image.Resampling.BICUBIC, fillcolor=240)
        file = folder / f"{number}.jpg"
        page.filter(ImageFilter.GaussianBlur(0.6)).save(file, quality=70)
        file.with_suffix(".truth").write_text(" ".join(lines), "utf-8")
        files.append(str(file))
    write_lists(folder, files, seen=8, timed=3)


def passages(folder: Path) -> None:
    lines = [passage for _, passage in docstrings()]
    write_lists(folder, lines[:800], seen=320, timed=240)


def files(folder: Path) -> None:
    """Copy files of many types from the installed packages."""
    by_suffix: dict[str, list[Path]] = {}
    for file in sorted(Path(sysconfig.get_path("purelib")).rglob("*")):
        if file.is_file() and file.suffix != ".pyc" and 200 < file.stat().st_size < 100_000:
            by_suffix.setdefault(file.suffix, []).append(file)

    by_content = {}
    for group in by_suffix.values():
        # Without a limit for each suffix, nearly all would be Python.
        for file in random.sample(group, min(len(group), 100)):
            by_content[file.read_bytes()] = file
    chosen = list(by_content.values())
    random.shuffle(chosen)
    copies = [str(shutil.copy(file, folder / str(number))) for number, file in enumerate(chosen)]
    write_lists(folder, copies, seen=300, timed=700)


MAKERS = [recordings, questions, sentences, photographs, searches, rows, pages, passages, files]

if __name__ == "__main__":
    [make] = [maker for maker in MAKERS if maker.__name__ == sys.argv[1]]
    random.seed(0)
    destination = Path("data", make.__name__)
    destination.mkdir(parents=True, exist_ok=True)
    make(destination)
