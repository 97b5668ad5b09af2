"""A package, so that package-scoped fixtures stop their subprocesses after these tests."""
