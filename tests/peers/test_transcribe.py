"""The example `transcribe` against transformers, on speech that espeak-ng makes."""

import difflib
import shutil
import subprocess
import wave

import numpy as np
import pytest
import torch
import transformers as hf
from model_cases import STORY, download, edit_json, run

WHISPER = "openai/whisper-tiny"
RATE = 16000
SENTENCE = "The children walked to school along the river, and talked about the snow."


def speech(folder, text, rate=RATE, voice="en"):
    """16-bit samples, resampled exactly by their spectrum."""
    path = folder / "spoken.wav"
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        ratio = rate / file.getframerate()
    return (0.8 * ratio * np.fft.irfft(np.fft.rfft(samples), int(len(samples) * ratio))).round()


@pytest.fixture
def transcribe(build, tmp_path):
    def lines(samples, *words, rate=RATE, model=None, status=0):
        with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
            file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
            file.writeframes(samples.astype("<i2").tobytes())
        words = ("--model", model or download(WHISPER), *words, tmp_path / "sound.wav")
        done = run(build / "examples/transcribe", *words, status=status)
        return done.stderr if status else done.stdout.splitlines()

    return lines


def reference_ids(samples, **task):
    """Each window's ids. The next window starts where the last whole segment ended."""
    model = hf.WhisperForConditionalGeneration.from_pretrained(download(WHISPER))
    first_time = model.generation_config.no_timestamps_token_id + 1
    windows = []
    while len(samples):
        mel = hf.WhisperFeatureExtractor()(samples[: 30 * RATE] / 32768, sampling_rate=RATE)
        ids = model.generate(
            torch.tensor(np.array(mel.input_features)),
            return_timestamps=True,
            force_unique_generate_call=True,
            **task,
        )[0, 3:-1].tolist()
        windows.append(ids)
        ends = [b for a, b in zip(ids, ids[1:], strict=False) if a < first_time <= b]
        is_whole = not ends or ids[-2] < first_time <= ids[-1]
        samples = samples[30 * RATE if is_whole else (ends[-1] - first_time) * RATE // 50 :]
    return windows


def ids_of(lines):
    return [[int(word) for word in line.split()] for line in lines]


def test_a_long_recording(transcribe, tmp_path):
    samples = speech(tmp_path, STORY[: STORY.index("She liked")])
    expected = reference_ids(samples, language="en", task="transcribe")
    assert len(expected) > 1
    assert ids_of(transcribe(samples, "--ids")) == expected


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_the_language_is_detected(task, transcribe, tmp_path):
    samples = speech(tmp_path, "Guten Morgen. Wir gehen heute in die Stadt.", voice="de")
    words = ["--translate"] * (task == "translate")
    assert ids_of(transcribe(samples, "--ids", *words)) == reference_ids(samples, task=task)


@pytest.mark.parametrize(("rate", "bits"), [(44100, 32), (8000, 8), (22254, 8)])
def test_any_rate_in_stereo_after_silence(rate, bits, transcribe, tmp_path):
    samples = np.concatenate([np.zeros(30 * rate), speech(tmp_path, SENTENCE, rate)])
    stereo = np.stack([np.zeros_like(samples), samples], 1)
    rows = [
        line.split(None, 2) for line in transcribe(stereo, "--times", f"--bits={bits}", rate=rate)
    ]
    assert float(rows[0][0]) == pytest.approx(30, abs=0.2)
    assert float(rows[-1][1]) == pytest.approx(len(samples) / rate, abs=1)
    text = " ".join(row[2] for row in rows)
    assert difflib.SequenceMatcher(None, text, SENTENCE).ratio() > 0.85


def test_a_phrase_that_the_file_cuts_off_ends_with_it(transcribe, tmp_path):
    lines = transcribe(speech(tmp_path, SENTENCE)[: 3 * RATE // 2], "--times")
    assert 1 < float(lines[-1].split()[1]) <= 1.5


def test_nothing_and_mistakes(transcribe, tmp_path):
    assert transcribe(np.zeros(0)) == []
    assert 'no language "xx"' in transcribe(np.zeros(1), "--language=xx", status=1)
    assert "500 Hz" in transcribe(np.zeros(1), rate=500, status=1)
    for name in ("config.json", "generation_config.json"):
        shutil.copy(download(WHISPER) / name, tmp_path)
    for name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to(download(WHISPER) / name)
    edit_json(tmp_path / "generation_config.json", is_multilingual=False)
    assert "only English" in transcribe(np.zeros(1), "--translate", model=tmp_path, status=1)
    edit_json(tmp_path / "config.json", scale_embedding=True)
    assert "scale_embedding" in transcribe(np.zeros(1), model=tmp_path, status=1)
