"""From a recording to the log-mel spectrogram that Whisper reads."""

import os
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._errors import Error, InvalidArgument
from ._export import read_json

# Frames that are transformed at once, so that an hour's spectra are never all in memory.
_FRAMES_AT_ONCE = 3000
# Decoders and filters overshoot 1 a little, whereas unscaled integers reach hundreds or thousands.
_LOUDEST_SAMPLE = 8


@dataclass(frozen=True)
class Audio:
    """Floats from -1 to 1, of shape [samples] or [samples, channels], at any rate."""

    samples: np.ndarray
    sampling_rate: int


def read_wav(path: str | os.PathLike[str]) -> Audio:
    try:
        with wave.open(os.fspath(path)) as file:
            width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
            data = file.readframes(file.getnframes())
    except (wave.Error, EOFError, RuntimeError) as error:
        raise InvalidArgument(f"{path}: cannot read it as a WAV file of integers ({error}); pass an Audio") from None
    count = len(data) // (width * channels) * width * channels
    parts = np.frombuffer(data, np.uint8, count).reshape(-1, channels, width)
    # Only samples of one byte are unsigned. Of wider ones, the top three bytes are all that float32 can hold.
    samples = (parts[..., -1] ^ (128 if width == 1 else 0)).astype(np.int8) / np.float32(128)
    for index in range(1, min(width, 3)):
        samples += parts[..., -1 - index] / np.float32(128 * 256**index)
    return Audio(samples, rate)


def _resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Through the spectrum, with silence up to a whole second after the end, which also keeps that from the start."""
    seconds = len(samples) // rate + 2
    spectrum = np.fft.rfft(samples, seconds * rate)
    resampled = np.fft.irfft(spectrum, seconds * new_rate)[: -(-len(samples) * new_rate // rate)]
    return np.asarray(resampled * (new_rate / rate), np.float32)


def mono_samples(audio: Audio, rate: int) -> np.ndarray:
    samples = np.asarray(audio.samples)
    is_by_channel = samples.ndim == 2 and 0 < samples.shape[1] <= len(samples)
    if samples.dtype.kind != "f" or not (samples.ndim == 1 or is_by_channel) or not samples.size:
        raise InvalidArgument(
            f"audio is floats from -1 to 1, as [samples] or [samples, channels], not {samples.dtype}{[*samples.shape]}"
        )
    if not np.isfinite(samples).all():
        raise InvalidArgument("the audio has a NaN or an infinity")
    if (peak := max(samples.max(), -samples.min())) > _LOUDEST_SAMPLE:
        raise InvalidArgument(
            f"audio is floats from -1 to 1, and this reaches {peak:g}; divide 16-bit samples by 32768"
        )
    if not isinstance(audio.sampling_rate, int | np.integer) or audio.sampling_rate <= 0:
        raise InvalidArgument(f"the sampling rate cannot be {audio.sampling_rate!r}")
    mono = np.asarray(samples.mean(axis=1) if is_by_channel else samples, np.float32)
    return mono if audio.sampling_rate == rate else _resample(mono, int(audio.sampling_rate), rate)


def _mel_filters(count: int, frequencies: np.ndarray) -> np.ndarray:
    """Triangles of equal area, evenly spaced up to 8 kHz on Slaney's scale: linear to 1 kHz, then logarithmic."""
    mels_at_1_khz, mels_per_e_fold = 15, 27 / np.log(6.4)
    mels = np.linspace(0, mels_at_1_khz + np.log(8) * mels_per_e_fold, count + 2)
    edges = 1000 * np.where(
        mels < mels_at_1_khz, mels / mels_at_1_khz, np.exp((mels - mels_at_1_khz) / mels_per_e_fold)
    )
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(frequencies, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners], np.float32)


class LogMel:
    def __init__(self, folder: Path, bands: int | None) -> None:
        """The model builder writes no preprocessor_config.json. The defaults are those of every published Whisper."""
        path = folder / "preprocessor_config.json"
        config = read_json(path)
        for key, implemented in (("feature_extractor_type", "WhisperFeatureExtractor"), ("dither", 0)):
            if config.get(key, implemented) != implemented:
                raise Error(f"{path}: {key}={config[key]!r} is not implemented")
        usual = {"sampling_rate": 16000, "n_fft": 400, "hop_length": 160, "feature_size": 80}
        sizes = {key: config.get(key, size) for key, size in usual.items()}
        for key, size in sizes.items():
            if not isinstance(size, int) or not 0 < size < 2**20:
                raise Error(f"{path}: {key} cannot be {size!r}")
        self.sampling_rate: int = sizes["sampling_rate"]
        self._size, self._hop = sizes["n_fft"], sizes["hop_length"]
        self._filters = _mel_filters(
            bands or sizes["feature_size"], np.fft.rfftfreq(self._size, 1 / self.sampling_rate)
        )

    def count_frames(self, samples: np.ndarray) -> int:
        return int(len(samples) // self._hop)

    def __call__(self, samples: np.ndarray, least_frames: int) -> np.ndarray:
        """[bands, frames]. Silence is added to what is shorter than `least_frames`."""
        samples = np.pad(samples, (0, max(0, least_frames * self._hop - len(samples))))
        padded = np.pad(samples, self._size // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self._size)[:: self._hop][
            : self.count_frames(samples)
        ]
        window = np.hanning(self._size + 1)[:-1].astype(np.float32)
        blocks = []
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            spectra = np.fft.rfft(frames[start : start + _FRAMES_AT_ONCE] * window)
            # Not `@`: the threads of NumPy's BLAS would still be spinning when the encoder runs.
            blocks.append(np.einsum("bf,tf->bt", self._filters, spectra.real**2 + spectra.imag**2))
        bels = np.log10(np.maximum(np.concatenate(blocks, axis=1), 1e-10))
        return np.asarray((np.maximum(bels, bels.max() - 8) + 4) / 4, np.float32)
