import numpy as np

from unbraid.audio import build_mel_filterbank


def test_mel_filters_are_triangles_between_equally_spaced_mels():
    mels = 2595 * np.log10(1 + np.fft.rfftfreq(512, 1 / 16_000) / 700)
    edges = np.linspace(*2595 * np.log10(1 + np.array([100, 7000]) / 700), 28)
    expected = [np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(26)]
    np.testing.assert_allclose(
        build_mel_filterbank(512, 16_000, 26, 100, 7000).T, expected, atol=1e-6
    )
