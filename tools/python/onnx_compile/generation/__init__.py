"""Text from an exported language model. It needs the extra `onnx-compile[generation]`.

generator = Generator("smollm2/")
print(generator.generate("Why is the sky blue?"))
"""

try:
    import jinja2  # noqa: F401
    import tokenizers  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"generating text needs {error.name}: pip install 'onnx-compile[generation]'", name=error.name
    ) from None

from ._audio import Audio
from ._generator import Generator
from ._scheduler import Request
from ._text import Completion

__all__ = ["Audio", "Completion", "Generator", "Request"]
