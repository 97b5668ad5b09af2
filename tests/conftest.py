import os
from pathlib import Path

import pytest

# Tests run in parallel, and a spinning thread takes the core from the one that it waits for.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def samples():
    """The directory of real sample files, which is outside the repository. Skip if it is absent."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the sample directory does not exist")
    return directory
