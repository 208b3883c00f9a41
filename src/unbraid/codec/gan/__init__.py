"""Training a codec's network together with its codebooks, as FunCodec's RVQ-GAN is trained."""

from .settings import CodecTrainingConfig, preset
from .task import train_codec

__all__ = ["CodecTrainingConfig", "preset", "train_codec"]
