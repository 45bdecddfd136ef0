"""Synthetic inputs that resemble what models are given. Each call gives the same values."""

import numpy as np


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def integers(low: int, high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, shape)


def voice(samples: int, rate: int = 16000) -> np.ndarray:
    """Harmonics of a wavering pitch under three formants, in syllables."""
    t = np.arange(samples) / rate
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(2 * np.pi * 2.3 * t)) / rate
    gains = [sum(np.exp(-(((130 * k - f) / 160) ** 2)) for f in (600, 1200, 2500)) + 0.3 / k for k in range(1, 28)]
    sound = sum(gain * np.sin(k * phase) for k, gain in enumerate(gains, 1))
    return np.asarray(0.05 * sound * (0.6 + 0.4 * np.sin(2 * np.pi * 4 * t)) + 0.003 * noise(samples), np.float32)


def page(height: int, width: int, channels: int = 3) -> np.ndarray:
    """A white page with a ruled table and word-like marks, from 0 to 1."""
    rng, image = np.random.default_rng(0), np.ones((height, width), np.float32)
    row, column = max(height // 6, 44), width // 3
    image[::row], image[:, ::column] = 0, 0
    for top in range(14, height - 20, row):
        for left in range(12, width - 70, column):
            image[top : top + 18, left : left + 60] = np.kron(rng.random((6, 30)) < 0.55, np.ones((3, 2)))
    return np.broadcast_to(image, (1, channels, height, width)) * np.float32(0.96) + np.float32(0.02)
