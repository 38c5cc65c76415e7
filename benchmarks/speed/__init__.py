"""Times nonlin beside its peers. Run `python -m benchmarks.speed --help` from the repository root."""
