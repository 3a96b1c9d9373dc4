import numpy as np

import fusion_engine as fe
from fusion_engine.data.splits import Folds
from fusion_engine.training import learner
from tests.generated import blobs


def test_a_fold_never_trains_beside_the_rows_that_it_holds_out(monkeypatch):
    rows, trained, train = np.arange(300), [], learner.train
    folds = Folds([rows[:60], rows[240:], rows[100:200]], beside=[rows[60:70], rows[230:240], rows])

    def recording(network, examples, *arguments, **options):
        trained.append(examples.views[0].source_rows(np.arange(len(examples.targets))).tolist())
        return train(network, examples, *arguments, **options)

    monkeypatch.setattr("fusion_engine.model.folds.validation_folds", lambda *_: folds)
    monkeypatch.setattr(learner, "train", recording)
    fe.FusionClassifier(train={"epochs": 1}, random_state=0).fit(*blobs())
    assert trained == [list(range(70, 300)), list(range(230)), list(range(300))]
