"""The language-model benchmark. See `python -m lm --help`."""
