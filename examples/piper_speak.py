"""Speak a text with a Piper voice that graphgear compiled. docs/tutorial.md makes the bundle.

It needs the piper-tts package, for phonemes only.

python piper_speak.py VOICE.gears VOICE.onnx.json "Some text." speech.wav
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

import graphgear

compiled, config_file, text, output = sys.argv[1:]
config = json.loads(Path(config_file).read_text(encoding="utf-8"))
scales = np.float32([config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")])
session = graphgear.Session(compiled)

pieces = []
for sentence in EspeakPhonemizer().phonemize(config["espeak"]["voice"], text):
    ids = np.int64([phonemes_to_ids(sentence, config["phoneme_id_map"])])
    (audio,) = session.run(None, {"input": ids, "input_lengths": np.int64([ids.size]), "scales": scales})
    pieces.append(audio.ravel())
samples, rate = np.concatenate(pieces), config["audio"]["sample_rate"]

with wave.open(output, "wb") as file:
    file.setnchannels(1)
    file.setsampwidth(2)
    file.setframerate(rate)
    file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
print(f"Wrote {output}: {len(samples) / rate:.1f} seconds")
