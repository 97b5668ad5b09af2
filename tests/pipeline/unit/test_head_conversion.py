from dataclasses import replace

import numpy as np
import pytest

from mvpipe.data.store.features import open_features
from mvpipe.data.store.outputs import load_outputs
from mvpipe.pipeline.config import TrainConfig
from mvpipe.pipeline.context import open_context
from mvpipe.pipeline.inference.compiled_head import CompiledHead
from mvpipe.pipeline.inference.head_conversion import convert_new_head


def test_new_head_is_converted_before_its_first_query(workspace, baseline, tmp_path, monkeypatch):
    monkeypatch.setenv("MVPIPE_CACHE", str(tmp_path / "cache"))
    with open_context(TrainConfig(workers=1)) as context:
        convert_new_head(context, replace(baseline.model, cached=True))
        assert not (tmp_path / "cache" / "heads").exists()
        convert_new_head(context, baseline.model)
        model, features = (context.workspace.find_artifact(None, k) for k in ("models", "features"))
    head = CompiledHead(model, lambda: pytest.fail("the head was converted again"))
    descriptors, *_ = head.try_apply(open_features(features)[np.arange(1)])
    np.testing.assert_allclose(descriptors, load_outputs(model)["descriptors"][:1], atol=1e-3)
