from fractions import Fraction

import av
import numpy as np
import pytest
import scipy.signal

SAMPLE_RATE = 48_000


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def chirps():
    """Just over 4 s of stereo at 48 kHz. No two spans are alike, so any shift shows."""
    index = np.arange(4 * SAMPLE_RATE + 7)
    signal = 0.3 * np.sin(np.outer([0.05, 0.031], index * (1 + index / 1e6)))
    signal = signal.astype(np.float32)
    signal.flags.writeable = False
    return signal


@pytest.fixture(scope="session")
def encode_media():
    """Write a file with PyAV alone. `tracks` are (channels, samples) at 48 kHz."""

    def encode_media(
        path, codec, *tracks, video=None, start_s=0, gap_s=(0, 0), default_index=0, tags=None
    ):
        with av.open(str(path), "w") as container:
            container.metadata.update(tags or {})
            video_stream = container.add_stream(video, 25, width=32, height=32) if video else None
            layouts = [{1: "mono", 2: "stereo", 6: "5.1"}[len(track)] for track in tracks]
            streams = [container.add_stream(codec, SAMPLE_RATE, layout=name) for name in layouts]
            for index, stream in enumerate(streams):
                stream.cctx.bit_rate = 192_000
                stream.disposition = av.stream.Disposition(index == default_index)
                stream.metadata["language"] = ["eng", "fra"][index]
            packets = []
            for index in range(100 if video else 0):
                image = np.full((32, 32, 3), 2 * index, np.uint8)
                frame = av.VideoFrame.from_ndarray(image, "rgb24")
                frame.pts = index
                packets += video_stream.encode(frame)
            packets += video_stream.encode() if video else []
            for stream, track, layout in zip(streams, tracks, layouts, strict=True):
                frame = av.AudioFrame.from_ndarray(np.array(track), "fltp", layout)
                frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
                frame.pts = round(start_s * SAMPLE_RATE)
                packets += [
                    packet
                    for packet in stream.encode(frame) + stream.encode()
                    if not gap_s[0] < packet.pts * packet.time_base < gap_s[1]
                ]
            container.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))

    return encode_media


@pytest.fixture(scope="session")
def measure_delay_s():
    """Return by how many seconds 48 kHz `audio` lags `reference`, in the first channel."""

    def measure_delay_s(audio, reference):
        correlation = scipy.signal.correlate(audio[0], reference[0], method="fft")
        return (correlation.argmax() - reference.shape[1] + 1) / SAMPLE_RATE

    return measure_delay_s
