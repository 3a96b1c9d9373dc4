import numpy as np

from fusion_engine.data.dataset import TEST
from fusion_engine.pipeline.steps import open_pipeline_data
from fusion_engine.settings.pipeline import ClassifyPipeline


def test_a_column_named_as_the_group_keeps_people_out_of_the_test_rows(tmp_path):
    random, who = np.random.default_rng(0), np.arange(200) % 20
    np.savez(tmp_path / "a.npz", view_a=np.column_stack([who, random.normal(size=200)]), y=who % 2)
    pipeline = ClassifyPipeline.parse({"data": {"path": tmp_path / "a.npz"}, "columns": {"a": {0: "group"}}})
    is_tested = open_pipeline_data(pipeline).split == TEST
    assert is_tested.sum() == 40
    assert not np.isin(who[is_tested], who[~is_tested]).any()
