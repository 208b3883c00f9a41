"""Synthetic speech for the demo and the tests. README.md beside this file says how it was made."""

from pathlib import Path
from typing import NamedTuple

CONVERSATION_TURNS = Path(__file__).with_name("conversation.rttm")


class SampleSpeaker(NamedTuple):
    """A synthetic speaker, whose properties are the paths of their bundled recordings."""

    name: str
    sentence: str

    @property
    def enrolment(self) -> Path:
        """About 45 s of speech for `learn`."""
        return Path(__file__).with_name(f"{self.name}-enrolment.opus")

    @property
    def speech(self) -> Path:
        """A reading of `sentence`, which is not part of `enrolment`."""
        return Path(__file__).with_name(f"{self.name}.flac")

    @property
    def conversation(self) -> Path:
        """This speaker's track of a conversation, which is the sum of all three."""
        return Path(__file__).with_name(f"{self.name}-conversation.opus")


TALKERS = (
    SampleSpeaker(
        "ljspeech",
        "The ferry leaves the harbour at seven every morning, and on a clear day you can watch "
        "the islands rise one by one out of the water.",
    ),
    SampleSpeaker(
        "john",
        "Warm the milk in a small pan, stir in the flour a little at a time, and keep the flame "
        "low until the sauce is thick and smooth.",
    ),
    SampleSpeaker(
        "cori",
        "Nobody in the village could remember who had planted the orchard, but everybody knew "
        "which of the trees gave the sweetest pears.",
    ),
)
