"""Stream a model's answer to a prompt, or Whisper's transcript of a WAV file: python generate.py FOLDER PROMPT"""

import sys

from onnx_compile.generation import Generator

if len(sys.argv) != 3:
    sys.exit(__doc__)

generator = Generator(sys.argv[1])
for text in generator.stream(sys.argv[2]):
    print(text, end="", flush=True)
print()
