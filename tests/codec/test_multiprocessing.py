import pickle
import subprocess
import sys

import numpy as np
import pytest

from unbraid import UnbraidError
from unbraid.codec import Model, Tokens

SCRIPT = """
import multiprocessing, sys
import numpy as np, torch, unbraid

def encode_in_child(codec, clip, queue):
    queue.put(codec.encode(clip, 16_000, levels=1))

if __name__ == "__main__":
    torch.set_num_threads(2)
    codec, clip = unbraid.Codec.load(), np.sin(np.arange(8000) / 9)
    expected = codec.encode(clip, 16_000, levels=1)
    for method in ("fork", "forkserver"):
        context = multiprocessing.get_context(method)
        queue = context.Queue()
        context.Process(target=encode_in_child, args=(codec, clip, queue), daemon=True).start()
        assert (queue.get(timeout=120).codes == expected.codes).all()
"""


def test_encode_works_in_forked_and_forkserver_children(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)


def test_pickles_of_codec_and_tokens_hold_no_weights(codec, speech):
    tokens = codec.encode(speech[:16_000], 16_000)
    assert len(pickle.dumps(codec)) < 2000
    assert len(pickle.dumps(tokens)) < tokens.codes.nbytes + 1000
    first, second = (pickle.loads(pickle.dumps(tokens)) for _ in range(2))
    assert first.to_bytes() == tokens.to_bytes() and first.model is second.model


def test_unpickling_tokens_rejects_replaced_model(model, tmp_path):
    model.save(tmp_path)
    data = pickle.dumps(Tokens.from_codes([[1]], tmp_path))
    config = model.config.model_dump(exclude={"format", "version", "sha256"})
    Model.create(model.tensors | {"unused": np.zeros(1)}, **config).save(tmp_path, force=True)
    with pytest.raises(UnbraidError, match="has changed"):
        pickle.loads(data)
