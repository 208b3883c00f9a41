"""Pack public speech, noise and impulse responses into about 350 MB of 16 kHz training audio.

    python recipes/pack_corpora.py CORPORA DATA PACKS

CORPORA holds the directories named in `list_speech`, `list_noises` and `read_rooms`; the credits
page names their releases. DATA is the benchmarks' data directory. An interrupted run resumes.
"""

import csv
import itertools
import json
import sys
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
import scipy.io
import soundfile
import soxr
from corpora import INDEX_NAME, SAMPLE_RATE, Clip

MAX_SPEAKER_DURATION_S = {"librispeech": 360, "speechocean762": 55}
DEFAULT_MAX_DURATION_S = 90
GROUPS_PER_PACK = {"librispeech": 6, "speechocean762": 25, "noise": 4}
BIT_RATES = {"speech": 22_000, "noise": 32_000}
HELD_OUT_MODULUS = 12
FRAME_SIZE = 320
MARGIN_FRAMES = 8

# Rain, storms, helicopters and kitchens are test noises. Rooster clips have another licence.
ESC10_CATEGORIES = ("001", "003", "004", "005", "006", "008", "010")
AMBIENCES = "birds boat city coffee-shop fireplace summer-night train waves wind".split()
EFFECT_PACKS = ("bb - *", "BB_Retail*", "Micro Pack*", "kenney_[ic]*", "100-*", "30-cc0-sfx-loops")


def list_speech(corpora, data):
    """Yield (corpus, speaker, path)."""
    for table in sorted(corpora.glob("common-voice/*/validated.tsv")):
        with table.open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                if (path := table.parent / "clips" / row["path"]).exists():
                    yield "common-voice", row["client_id"][:12], path
    for path in sorted(corpora.glob("speechocean762/WAVE/*/*.WAV")):
        yield "speechocean762", path.parent.name, path
    for path in sorted(corpora.glob("speech-commands/*/*.wav")):
        yield "speech-commands", path.name.split("_")[0], path
    sources = corpora / "librispeech", data / "librispeech/train"
    for source in (*sources, data / "other/librispeech-untranscribed"):
        paths = [path for path in source.rglob("*") if path.suffix in (".flac", ".opus", ".ogg")]
        # In hash order, so that a speaker's duration limit keeps some of every chapter.
        for path in sorted(paths, key=lambda path: zlib.crc32(path.name.encode())):
            yield "librispeech", path.name.split("-")[0], path


def list_noises(corpora):
    """Yield (corpus, category, path)."""
    for category in ESC10_CATEGORIES:
        for path in sorted(corpora.glob(f"esc-10/{category}*/*.ogg")):
            yield "esc-10", path.parent.name, path
    for name in AMBIENCES:
        yield "ambience", name, corpora / "ambience" / f"{name}.ogg"
    for path in sorted(corpora.glob("music/mp3/*.mp3")):
        yield "music", path.stem, path
    for pattern in EFFECT_PACKS:
        for directory in sorted((corpora / "sound-effects").glob(pattern)):
            for path in sorted(directory.rglob("*")):
                if path.suffix in (".wav", ".ogg", ".flac"):
                    yield "sound-effects", directory.name, path


def read_rooms(corpora):
    """Yield (name, impulse response) with the direct sound at sample 16, for at most a second."""
    for path in sorted(corpora.glob("air/*.mat")):
        content = scipy.io.loadmat(path)
        response = soxr.resample(content["h_air"][0], 48_000, SAMPLE_RATE)
        response = np.pad(response, (16, 0))[np.abs(response).argmax() :][:SAMPLE_RATE]
        yield path.stem, 0.5 * response / np.abs(response).max()


def read_clip(path):
    """Return mono samples without their leading and trailing silence, and their SNR in dB."""
    samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(samples[:, 0], sample_rate, SAMPLE_RATE)
    frames = samples[: len(samples) // FRAME_SIZE * FRAME_SIZE].reshape(-1, FRAME_SIZE)
    if len(frames) < 5 or frames.std() < 1e-5:
        return samples[:0], 0.0
    levels_db = 10 * np.log10(frames.var(axis=1) + 1e-12)
    quiet_db, loud_db = np.percentile(levels_db, [8, 92])
    active = np.flatnonzero(levels_db >= loud_db - min(25, 0.6 * (loud_db - quiet_db)))
    samples = frames[max(active[0] - MARGIN_FRAMES, 0) : active[-1] + MARGIN_FRAMES].ravel()
    samples = samples - samples.mean()
    return 0.5 * samples / np.abs(samples).max(), round(float(loud_db - quiet_db), 1)


def is_held_out(name):
    return zlib.crc32(name.encode()) % HELD_OUT_MODULUS == 0


def write_opus(path, samples, bit_rate):
    with av.open(path, "w", format="ogg") as container:
        stream = container.add_stream("libopus", SAMPLE_RATE, {"compression_level": "3"})
        stream.cctx.layout, stream.cctx.bit_rate = "mono", bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def write_pack(kind, pack_path, groups):
    """Write the clips of `groups`, pairs of (corpus, group) and paths, and return their index."""
    index_path = pack_path.with_suffix(".json")
    if index_path.exists():
        return json.loads(index_path.read_text())
    clips, signals, start = [], [], 0
    for (corpus, group), paths in groups:
        limit_s = MAX_SPEAKER_DURATION_S.get(corpus, DEFAULT_MAX_DURATION_S)
        end = start + SAMPLE_RATE * (limit_s if kind == "speech" or corpus == "music" else 240)
        for path in paths:
            if start >= end:
                break
            samples, snr_db = read_clip(path)
            if len(samples := samples[: end - start + 5 * SAMPLE_RATE]):
                # The clips of ESC-10 that were cut from one recording are held out together.
                source = path.stem.rsplit("-", 1)[0] if corpus == "esc-10" else path.stem
                held_out = is_held_out(group if kind == "speech" else source)
                clips.append(
                    Clip(corpus, group, held_out, snr_db, pack_path.name, start, len(samples))
                )
                signals.append(samples)
                start += len(samples)
    write_opus(pack_path, np.concatenate(signals), BIT_RATES[kind])
    index_path.write_text(json.dumps(clips))
    return clips


def plan_packs(kind, files, pack_directory):
    """Yield the arguments of `write_pack` for `files`, which are (corpus, group, path)."""
    groups = defaultdict(list)
    for corpus, group, path in files:
        groups[corpus, group].append(path)
    by_corpus = itertools.groupby(sorted(groups.items()), lambda item: item[0][0])
    for corpus, members in by_corpus:
        size = GROUPS_PER_PACK.get(corpus if kind == "speech" else kind, 150)
        for number, batch in enumerate(itertools.batched(members, size, strict=False)):
            yield kind, pack_directory / f"{corpus}-{number:03}.opus", batch


def write_rooms(corpora, pack_path):
    names, responses = zip(*read_rooms(corpora), strict=True)
    soundfile.write(pack_path, np.concatenate(responses), SAMPLE_RATE)
    starts = itertools.accumulate(map(len, responses), initial=0)
    return [
        Clip("air", name, is_held_out(name), 0.0, pack_path.name, start, len(response))
        for name, start, response in zip(names, starts, responses, strict=False)
    ]


def pack_corpora(corpora, data, pack_directory):
    pack_directory.mkdir(parents=True, exist_ok=True)
    index = {"room": write_rooms(corpora, pack_directory / "rooms.flac")}
    with ProcessPoolExecutor() as pool:
        for kind, files in ("noise", list_noises(corpora)), ("speech", list_speech(corpora, data)):
            jobs = [
                pool.submit(write_pack, *job) for job in plan_packs(kind, files, pack_directory)
            ]
            index[kind] = [clip for job in jobs for clip in job.result()]
    (pack_directory / INDEX_NAME).write_text(json.dumps(index))


if __name__ == "__main__":
    pack_corpora(*map(Path, sys.argv[1:]))
