import numpy as np
import pytest
import torch
import torch.nn.functional as F

from unbraid.lm import generation, later_levels
from unbraid.lm.generation import Generator, find_looping_tokens
from unbraid.lm.inputs import END, Batch
from unbraid.lm.phonemes import phonemize_words
from unbraid.lm.prosody import GenerationConfig
from unbraid.lm.text_normalization import normalize_text
from unbraid.lm.training.batches import build_batch, group_by_length

[SENTENCE] = normalize_text("A short line to say.")

with_all_variants = pytest.mark.parametrize(
    "network", [(True, False), (False, True), (True, True), (False, False)], indirect=True, ids=str
)


def generate_codes(network, prompt, temperature=1.0, seed=0):
    generator = Generator(network, prompt, GenerationConfig(temperature))
    return generator.generate_codes(SENTENCE, np.random.default_rng(seed))


def test_speculative_decoding_matches_uncached_sampling(network, make_clip):
    prompt, rng = make_clip("The prompt."), np.random.default_rng(0)
    actual = generate_codes(network, prompt)[0]
    generator = Generator(network, prompt, GenerationConfig())
    plan = generator.plan_sentence(SENTENCE)
    conditioning = generator.build_conditioning(plan.text, plan.timeline)
    sequence = [END, *prompt.codes[0, 0]]
    for _ in actual:
        logits = network.compute_ar_logits(torch.tensor([sequence]), conditioning)[0, -1].numpy()
        sequence.append(1 + (logits + rng.gumbel(size=len(logits)))[1:].argmax())
    assert len(set(actual)) > 5
    assert sequence[-len(actual) :] == list(actual)


@with_all_variants
def test_generated_codes_are_in_vocabulary_and_determined_by_seed(network, make_clip):
    prompt = make_clip("The prompt.")
    codes = generate_codes(network, prompt)
    assert ((codes > 0) & (codes < np.array(network.vocabulary_sizes)[:, None])).all()
    np.testing.assert_array_equal(codes, generate_codes(network, prompt))
    assert not np.array_equal(codes, generate_codes(network, prompt, seed=1))
    np.testing.assert_array_equal(*(generate_codes(network, prompt, 0, seed) for seed in (0, 1)))


@pytest.mark.parametrize("eos_bias", [-100, 100])
def test_output_length_is_bounded_for_any_eos_bias(network, make_clip, eos_bias):
    network.eos_head.bias.fill_(eos_bias)
    duration_s = generate_codes(network, make_clip("The prompt.")).shape[1] / 12.5
    assert 0.03 <= duration_s / len(phonemize_words(SENTENCE.words)) <= 0.21


def test_generation_breaks_repetition_loop(network, make_clip, monkeypatch):
    monkeypatch.setattr(generation, "MAX_LOOP_S", 0.8)
    network.logit_biases[0, 7], network.eos_head.bias[0] = 100, -100
    tokens = generate_codes(network, make_clip("Hi."))[0, :12]
    assert list(tokens == 7) == [*[True] * 10, False, True]


def test_find_looping_tokens_ignores_short_cycles():
    assert set(find_looping_tokens([9, *[1, 2, 3] * 9], 12.5)) == {1}
    assert find_looping_tokens([1, 2, 3] * 4, 12.5) == find_looping_tokens([*range(40)], 12.5) == []


def test_sum_codewords_matches_codec_up_to_scale(network, speaker, codec_model):
    codes = np.random.default_rng(0).integers(0, 500, (1, 4, 30))
    bias, weight = (torch.tensor(codec_model.tensors[f"synthesis.{n}"]) for n in ("bias", "weight"))
    expected = speaker.codec.quantiser.dequantise(codes) - bias
    actual = network.sum_codewords(torch.tensor(codes).mT) @ weight.float().T
    assert F.cosine_similarity(actual.flatten(), expected.flatten(), 0) > 0.99999


def test_state_dict_has_keys_of_released_model_file(speaker):
    assert speaker.network.state_dict().keys() == speaker.model.weights.keys()


@with_all_variants
def test_compute_losses_is_invariant_to_padding(network, make_clip):
    clips = [make_clip("A few words."), make_clip("Many more words than the other one has.", 1)]
    single, pair = (build_batch(clips[:n], network, np.random.default_rng(0)) for n in (1, 2))
    padded = Batch(*(field[:1] for field in pair))
    assert padded.codes.shape[1] > single.codes.shape[1]
    torch.testing.assert_close(network.compute_losses(padded), network.compute_losses(single))


def test_target_tokens_do_not_leak_into_inputs(network, make_clip, monkeypatch):
    clip = make_clip("Enough words to have a prompt and a rest.")
    batch = build_batch([clip], network, np.random.default_rng(0))
    frame_count, predictions = clip.codes.shape[2], []
    for name in ("cross_entropy", "mse_loss"):
        monkeypatch.setattr(F, name, lambda x, *_, **__: predictions.append(x) or x[:, 0])

    def predict_levels(codes):
        """Return the AR logits, and the first NAR prediction: of level 2, or of the residual."""
        predictions.clear()
        network.compute_losses(batch._replace(codes=codes))
        return predictions[0][: len(predictions[1])], predictions[1]

    changed_last_token, changed_later_levels = batch.codes.clone(), batch.codes.clone()
    changed_last_token[0, frame_count - 1, 0] += 1
    changed_later_levels[0, batch.is_prompt.sum() : frame_count, 1:] = 1
    ar_logits, nar_prediction = predict_levels(batch.codes)
    changed_ar_logits, changed_nar_prediction = predict_levels(changed_last_token)
    torch.testing.assert_close(ar_logits, changed_ar_logits)
    assert not torch.allclose(nar_prediction, changed_nar_prediction)
    torch.testing.assert_close(nar_prediction, predict_levels(changed_later_levels)[1])


def test_group_by_length_partitions_clips_within_frame_limit(make_clip):
    clips = [make_clip("go " * word_count) for word_count in (9, 1, 30, 4, 2, 12, 3)]
    groups = group_by_length(clips, 40)
    assert sorted(id(clip) for group in groups for clip in group) == sorted(map(id, clips))
    assert [len(group) for group in groups] == [4, 1, 1, 1]


def test_predict_from_nearest_matches_scikit_learn():
    from sklearn.neighbors import NearestNeighbors

    inputs, targets, queries = np.random.default_rng(0).normal(1, 1, (3, 20, 6))
    search = NearestNeighbors(n_neighbors=1, metric="cosine").fit(inputs - inputs.mean(0))
    distances, indices = search.kneighbors(queries - inputs.mean(0))
    weights = later_levels.NEAREST_FRAME_WEIGHT * (1 - distances)
    expected = (1 - weights) * targets.mean(0) + weights * targets[indices[:, 0]]
    actual = later_levels.predict_from_nearest(*map(torch.tensor, (inputs, targets, queries)))
    np.testing.assert_allclose(actual, expected)
