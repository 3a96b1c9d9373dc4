from fusion_engine.evaluation.report.shared import against_best_view


def test_fusion_is_not_credited_with_the_filters_gain():
    views = {"imu": {"accuracy": 0.8, "samples": 50}, "motor": {"accuracy": 0.6, "samples": 50}}
    test = {"accuracy": 0.9, "samples": 50, "views": views, "fused": {"accuracy": 0.9}}
    assert against_best_view(test, "accuracy") == ", 10.0 points above the best single view (imu)"
    test |= {"fused": {"accuracy": 0.8}, "filtered": {"accuracy": 0.9}}
    said = against_best_view(test, "accuracy")
    assert said == ". Before the filter it is 80.0%, level with the best single view (imu)"
