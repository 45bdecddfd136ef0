"""Compiles an export through the cache, in the best way that it allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._cache import log
from .._errors import Error, InvalidArgument
from .._paged import PagedSession
from .._session import InferenceSession
from ._decoder import Decoder
from ._encoder import Encoder
from ._export import Export
from ._lockstep_decoder import LockstepDecoder
from ._paged_decoder import PagedDecoder
from ._signature import Signature

# The compiler's own default. Retained state reserves this much for every row, whereas pages cost nothing until used.
_DEFAULT_CONTEXT_LENGTH = 4096
# What the compiler says of a model, and of a target.
_REFUSALS_TO_PAGE = ("the model cannot be paged: ", "--paged-state is for CPUs")
_SET_HERE = ("--retain-state", "--paged-state", "--state-capacity", "--last-position", "--outputs")


@dataclass(frozen=True)
class Options:
    flags: Sequence[str]
    threads: int | None
    context_length: int | None
    chunk_size: int


def _open(path: Path, options: Options, *flags: str) -> InferenceSession:
    return InferenceSession(path, threads=options.threads, flags=[*flags, *options.flags])


def _head_size_flags(export: Export, signature: Signature) -> list[str]:
    """The model builder leaves the last axis of its caches open, for the sake of compressed ones."""
    size = export.genai_model.get("decoder", {}).get("head_size")
    names = {past.shape[-1] for past in signature.caches if len(past.shape) == 4 and past.type.startswith("float")}
    return [f"--dim={name}={size}" for name in names if isinstance(name, str) and isinstance(size, int)]


def _open_paged(signature: Signature, options: Options, flags: list[str]) -> PagedSession | None:
    try:
        return PagedSession(signature.path, threads=options.threads, flags=["--paged-state", *flags, *options.flags])
    except Error as error:
        if not any(refusal in str(error) for refusal in _REFUSALS_TO_PAGE):
            raise
        log.info("%s; generating on retained state", error)
        return None


def load(export: Export, options: Options, vocabulary: int) -> tuple[Encoder | None, Decoder]:
    """`vocabulary` serves if the logits have no fixed size."""
    for flag in options.flags:
        if (name := flag.partition("=")[0]) in _SET_HERE:
            raise InvalidArgument(f"{name} is chosen by the Generator; for the longest text, pass context_length")
    known = export.context_length()
    if known and options.context_length and options.context_length > known:
        raise InvalidArgument(f"{export.folder}: context_length is at most {known}, not {options.context_length}")
    context_length = options.context_length or known or _DEFAULT_CONTEXT_LENGTH

    signature = Signature(export.decoder, export.roles())
    flags = [*signature.logits_flags(), *_head_size_flags(export, signature)]
    # An encoder-decoder's caches are fed back. The large ones never change and are read in place, and beam search
    # would have to copy the others out of retained state in every step.
    if signature.caches and not export.encoder and not export.later_decoder:
        flags += ["--outputs", signature.logits.name]
        capacity = f"--state-capacity={context_length}"
        if not signature.is_merged and (paged := _open_paged(signature, options, [*flags, capacity])):
            return None, PagedDecoder(paged, signature, options.chunk_size, vocabulary)
        context_length = options.context_length or min(context_length, _DEFAULT_CONTEXT_LENGTH)
        flags += ["--retain-state", f"--state-capacity={context_length}"]

    encoder = Encoder(_open(export.encoder, options), export.encoder) if export.encoder else None
    sessions = [_open(export.decoder, options, *flags)]
    if export.later_decoder:
        sessions.append(_open(export.later_decoder, options))
    return encoder, LockstepDecoder(
        sessions,
        signature,
        encoder.gives if encoder else [],
        context_length=context_length,
        chunk_size=options.chunk_size,
        vocabulary=vocabulary,
    )
