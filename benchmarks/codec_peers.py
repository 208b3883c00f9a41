"""The codecs that SECodec is compared with. Audio is mono, at any rate."""

import io
from functools import cache

import av
import numpy as np
import torch

from unbraid import audio
from unbraid.codec.mimi_checkpoint import CHECKPOINT

MIMI_SAMPLE_RATE = 24_000
MIMI_BITS_PER_CODEBOOK = 11 * 12.5


@cache
def load_mimi():
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.MimiModel.from_pretrained(
        CHECKPOINT.repository, revision=CHECKPOINT.revision
    ).eval()


@torch.inference_mode()
def encode_with_mimi(clip, sample_rate, codebook_count):
    signal = torch.from_numpy(audio.resample(clip, sample_rate, MIMI_SAMPLE_RATE))
    return load_mimi().encode(signal[None, None], num_quantizers=codebook_count).audio_codes


@torch.inference_mode()
def decode_with_mimi(codes, sample_rate, sample_count):
    signal = load_mimi().decode(codes).audio_values[0, 0].numpy()
    return audio.resample(signal, MIMI_SAMPLE_RATE, sample_rate)[:sample_count]


def run_opus(clip, sample_rate, bitrate):
    """Return a round trip through Opus, and the bits of its packets."""
    file = io.BytesIO()
    with av.open(file, "w", "ogg") as container:
        options = {"application": "voip"}
        stream = container.add_stream(
            "libopus", sample_rate, options, layout="mono", bit_rate=bitrate
        )
        frame = av.AudioFrame.from_ndarray(clip[None], "flt", "mono")
        frame.rate = sample_rate
        packets = [*stream.encode(frame), *stream.encode()]
        bit_count = 8 * sum(packet.size for packet in packets)
        container.mux(packets)
    with av.open(io.BytesIO(file.getvalue())) as container:
        decoded = np.concatenate([frame.to_ndarray()[0] for frame in container.decode()])
    decoded = audio.resample(decoded, 48_000, sample_rate)[: len(clip)]
    return np.pad(decoded, (0, len(clip) - len(decoded))), bit_count
