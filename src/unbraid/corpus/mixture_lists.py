"""The mixture lists of wsj0-2mix and LibriMix, and the directories that their scripts make."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import parallel, progress
from ..audio import Recording, resample, write_stems
from ..errors import UnbraidError
from ..files import check_outputs, normalize_filename, validate_filename
from ..text_files import Line, read_lines, read_table
from .level import active_level
from .mixing import Length

_LEVEL_SAMPLE_RATE = 8_000
_PEAK = 0.9
_GAIN_FIELD = re.compile(r"\s([-+−]?[\d.,]++(?:[eE][-+]?\d+)?)(?!\S)")


@dataclass(frozen=True)
class Mixture:
    """One line of a list."""

    line: Line
    name: str
    sources: tuple[Path, ...]
    gains: tuple[float, ...]
    """One for each source, then one for the noise if there is any."""
    is_level_relative: bool
    """wsj0-2mix: gains apply after setting each source's active level to 0 dB."""
    noise: Path | None = None

    @property
    def inputs(self) -> list[Path]:
        return [*self.sources, *([self.noise] if self.noise else [])]

    def get_output_directories(self) -> dict[str, list[int]]:
        """Return the indices of the inputs that are summed for each output directory."""
        speakers = list(range(len(self.sources)))
        directories = {f"s{index + 1}": [index] for index in speakers}
        directories["mix" if self.is_level_relative else "mix_clean"] = speakers
        if self.noise:
            directories |= {"noise": [-1], "mix_single": [0, -1], "mix_both": [*speakers, -1]}
        return directories


def read_mixture_list(path: Path, root: Path, noise_root: Path | None) -> list[Mixture]:
    """Return the mixtures that `path` lists. LibriMix's noise is omitted without `noise_root`."""
    if path.suffix.lower() in (".csv", ".tsv"):
        mixtures = list(_read_librimix(path, root, noise_root))
    else:
        mixtures = list(_read_wsj0(path, root))
    if not mixtures:
        raise UnbraidError(f"{path} lists no mixtures.")
    mixtures_by_name: dict[str, Mixture] = {}
    for mixture in mixtures:
        validate_filename(mixture.name, str(mixture.line))
        first = mixtures_by_name.setdefault(normalize_filename(mixture.name), mixture)
        if (first.inputs, first.gains) != (mixture.inputs, mixture.gains):
            raise UnbraidError(
                f"{mixture.line} names {mixture.name}, as line {first.line.number} does; "
                "make the names differ."
            )
        for source in mixture.inputs:
            if not source.is_file():
                base = "`noise_root`" if source == mixture.noise else "`root`"
                raise UnbraidError(f"{mixture.line}: {source} does not exist; check {base}.")
    return list(mixtures_by_name.values())


def derive_split_name(path: Path) -> str:
    """Return the original scripts' directory for the list `path`: tt for mix_2_spk_tt.txt."""
    name = re.sub(r"^(mix_\d_spk_|libri\dmix_)", "", path.stem)
    return name if name == path.stem else name.replace("-clean", "")


def write_mixtures(
    mixtures: Sequence[Mixture],
    output: Path,
    split: str,
    sample_rates: Sequence[int],
    lengths: Sequence[Length],
    *,
    force: bool = False,
) -> None:
    """Write output/wav{8k,16k}/{min,max}/split/ for `sample_rates` and `lengths`."""

    def get_paths(mixture: Mixture, sample_rate: int, length: Length) -> list[Path]:
        base = output / f"wav{sample_rate / 1000:g}k" / length / split
        return [
            base / directory / f"{mixture.name}.wav"
            for directory in mixture.get_output_directories()
        ]

    def write_mixture(mixture: Mixture) -> None:
        for sample_rate, length, signals in _render_mixture(mixture, sample_rates, lengths):
            write_stems(
                get_paths(mixture, sample_rate, length),
                [signals[:, None]],
                sample_rate,
                1,
                force=force,
            )

    check_outputs(
        (
            p
            for m in mixtures
            for r in sample_rates
            for length in lengths
            for p in get_paths(m, r, length)
        ),
        {path for mixture in mixtures for path in mixture.inputs},
        force,
    )
    for _ in progress.track(parallel.imap(write_mixture, mixtures), "Mixing", len(mixtures)):
        pass


def _render_mixture(
    mixture: Mixture, sample_rates: Sequence[int], lengths: Sequence[Length]
) -> Iterator[tuple[int, Length, np.ndarray]]:
    """Yield (outputs, samples) for each sample rate and length, from each input's first channel."""
    recordings = [Recording.open(path) for path in mixture.inputs]
    originals = [(recording.read()[0], recording.rate) for recording in recordings]
    gains = list(mixture.gains)
    if mixture.is_level_relative:
        for index, (audio, sample_rate) in enumerate(originals):
            level = active_level(
                resample(audio, sample_rate, _LEVEL_SAMPLE_RATE), _LEVEL_SAMPLE_RATE
            )
            if not level.activity:
                raise UnbraidError(f"{mixture.line}: {mixture.inputs[index]} is silent; remove it.")
            gains[index] /= 10 ** (level.db / 20)

    speaker_count = len(mixture.sources)
    for sample_rate in sample_rates:
        scaled = [
            gain * resample(*audio, sample_rate)
            for audio, gain in zip(originals, gains, strict=True)
        ]
        sample_counts = [len(audio) for audio in scaled[:speaker_count]]
        padded = [
            np.pad(audio, (0, max(sample_counts) - len(audio))) for audio in scaled[:speaker_count]
        ]
        inputs = np.stack(
            padded + [np.resize(noise, max(sample_counts)) for noise in scaled[speaker_count:]]
        )
        sums = np.stack(
            [inputs[parts].sum(axis=0) for parts in mixture.get_output_directories().values()]
        )
        for length in lengths:
            signals = sums[:, : min(sample_counts)] if length == "min" else sums
            if mixture.is_level_relative:
                signals = signals * (_PEAK / np.abs(signals).max())
            yield sample_rate, length, signals


def _read_wsj0(path: Path, root: Path) -> Iterator[Mixture]:
    for line, text in read_lines(path):
        if text.startswith("#"):
            continue
        *fields, remainder = _GAIN_FIELD.split(text)  # a path may contain spaces
        pairs = [(name.strip(), db) for name, db in zip(fields[::2], fields[1::2], strict=True)]
        if len(pairs) < 2 or remainder or not all(fields):
            raise UnbraidError(f'{line} should read "path1 dB1 path2 dB2".')
        sources = tuple(line.resolve_path(name, root) for name, _ in pairs)
        name = "_".join(f"{path.stem}_{db}" for path, (_, db) in zip(sources, pairs, strict=True))
        gains = tuple(10 ** (line.parse_number(db, -120, 120) / 20) for _, db in pairs)
        yield Mixture(line, name, sources, gains, is_level_relative=True)


def _read_librimix(path: Path, root: Path, noise_root: Path | None) -> Iterator[Mixture]:
    for row in read_table(path, ["mixture_id"]):
        if "mixture_path" in row.columns and "source_1_gain" not in row.columns:
            raise UnbraidError(
                f"{path} lists finished mixtures, without gains; give it to `unbraid batch`, or "
                "give a list such as libri2mix_test-clean.csv."
            )
        source_count = max(
            2, sum(bool(re.fullmatch(r"source_\d+_path", name)) for name in row.columns)
        )
        stems = [f"source_{number}" for number in range(1, source_count + 1)]
        sources = tuple(row.resolve_path(row.require_cell(f"{stem}_path"), root) for stem in stems)
        noise = noise_root and row.resolve_path(row.require_cell("noise_path"), noise_root)
        stems += ["noise"] if noise else []
        gains = tuple(row.parse_number(row.require_cell(f"{stem}_gain"), 0, 1e6) for stem in stems)
        yield Mixture(row, row.require_cell("mixture_id"), sources, gains, False, noise)
