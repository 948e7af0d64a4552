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

with wave.open(output, "wb") as file:
    file.setnchannels(1)
    file.setsampwidth(2)
    file.setframerate(config["audio"]["sample_rate"])
    for sentence in EspeakPhonemizer().phonemize(config["espeak"]["voice"], text):
        ids = np.int64([phonemes_to_ids(sentence, config["phoneme_id_map"])])
        feeds = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": scales}
        for (audio,) in session.run_in_pieces(None, feeds):  # A player could start on the first.
            file.writeframes((np.clip(audio, -1, 1) * 32767).astype("<i2").tobytes())
    print(f"Wrote {output}: {file.getnframes() / file.getframerate():.1f} seconds")
