"""Engine costs beside those of the peers. Run `python -m benchmarks --help`."""
