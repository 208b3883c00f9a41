"""Obtaining voices from .voice files, recordings, directories and labelled turns."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..audio import Recording, find_audio
from ..diarization.turns import remove_overlaps
from ..errors import UnbraidError
from ..spans import Span
from .recipe import Preset, Recipe, resolve_recipe
from .voice import Voice

type VoiceSource = Voice | Recording | Path
"""A path is a .voice file, a recording, or a directory of recordings."""


def get_voice_name(path: Path) -> str:
    """Return the speaker name that `path` implies."""
    return path.resolve().name if path.is_dir() else "voice" if str(path) == "-" else path.stem


def load_voices(sources: Sequence[VoiceSource], preset: Preset | Recipe | None) -> list[Voice]:
    """Return a voice for each of `sources`; audio is learned with the stored voices' recipe."""
    loaded = [
        Voice.load(source)
        if isinstance(source, Path) and source.suffix.lower() == ".voice"
        else source
        for source in sources
    ]
    recipe = select_shared_recipe([voice for voice in loaded if isinstance(voice, Voice)], preset)

    def learn_voice(source: VoiceSource) -> Voice:
        if isinstance(source, Recording):
            return Voice.learn([source], recipe, source.name)
        return source if isinstance(source, Voice) else learn_voice_from_paths([source], recipe)

    return [learn_voice(source) for source in loaded]


def select_shared_recipe(voices: Sequence[Voice], preset: Preset | Recipe | None) -> Recipe:
    """Return the recipe for new voices that will be separated together with `voices`."""
    if not voices:
        return resolve_recipe(preset or "default")
    if preset and not all(voice.recipe.matches(resolve_recipe(preset)) for voice in voices):
        raise UnbraidError("A voice was learned with another preset; learn it again with this one.")
    return voices[0].recipe


def learn_voice_from_paths(
    paths: Sequence[Path], recipe: Recipe, track: int | None = None
) -> Voice:
    """Return one voice learned from all the recordings and directories in `paths`."""
    files = [file for path in paths for file in find_audio(path)]
    recordings = (Recording.open(file, track=track) for file in files)
    return Voice.learn(recordings, recipe, " with ".join(map(str, paths[:3])))


def learn_voices_from_turns(
    recording: Recording, turns: Mapping[str, Sequence[Span]], names: Sequence[str], recipe: Recipe
) -> list[Voice]:
    """Return a voice for each of `names`, learned from its `turns` that overlap no other."""
    single_speaker_spans = remove_overlaps(turns)
    voices = []
    for name in names:
        if name not in turns:
            raise UnbraidError(f"No speaker is labelled {name!r}; choose from {', '.join(turns)}.")
        speech = recording.select_spans(
            single_speaker_spans[name], f"{recording.name}, where {name} talks alone,"
        )
        voices.append(Voice.learn([speech], recipe, speech.name))
    return voices
