"""Sound: decoding it, holding clips of any length, and its mel spectrogram."""
