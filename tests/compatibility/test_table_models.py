"""Table models that were stored before `network` followed `classes_` open whole, and predict rightly."""

import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nonlin
from tests.compatibility.store_table_models import TARGETS, X, answers_of

FOLDER = Path(__file__).with_name("table_models")
ANSWERS = dict(np.load(FOLDER / "answers.npz"))

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # The training rows get no remark.


@pytest.fixture(scope="module")
def pickled():
    with warnings.catch_warnings(action="ignore"):  # scikit-learn remarks on pickles of its other versions.
        return pickle.loads((FOLDER / "models.pickle").read_bytes())


@pytest.mark.parametrize("name", TARGETS)
def test_a_model_and_its_network_give_the_answers_that_were_stored(pickled, name, tmp_path):
    expected = ANSWERS[name]
    for model in (nonlin.load(FOLDER / f"{name}.nonlin"), pickled[name]):
        model.save(tmp_path / "again")
        for one in (model, pickle.loads(pickle.dumps(model)), nonlin.load(tmp_path / "again")):
            tolerance = {"rtol": 0, "atol": 1e-5 * expected.std()}
            np.testing.assert_allclose(answers_of(one), expected, **tolerance)
            outputs = one.network(one.encoding.transform(X))
            np.testing.assert_allclose(
                outputs, expected.reshape(len(X), -1)[:, -outputs.shape[1] :], **tolerance
            )
            assert one.score(X, TARGETS[name]) > 0.99


@pytest.mark.parametrize("name", TARGETS)
def test_saving_again_stores_the_same_weights(name, tmp_path):
    nonlin.load(FOLDER / f"{name}.nonlin").save(tmp_path / "again")
    with zipfile.ZipFile(FOLDER / f"{name}.nonlin") as old, zipfile.ZipFile(tmp_path / "again") as new:
        assert new.namelist() == old.namelist()
        assert all(new.read(entry) == old.read(entry) for entry in old.namelist()[1:])


def test_new_rows_are_read_as_for_any_model(pickled):
    rows = X.astype({"member": int, "dose": np.float32})
    filed = nonlin.load(FOLDER / "two_classes.nonlin")
    for model, name in (
        (filed, "two_classes"),
        (pickled["two_classes"], "two_classes"),
        (pickled["pipeline"], "pipeline"),
    ):
        np.testing.assert_allclose(model.predict_proba(rows), ANSWERS[name], atol=1e-5)
        with pytest.raises(ValueError, match=r"'share': '0\.1407' could be"):
            model.predict(X.assign(share=0.1407))
        with pytest.raises(ValueError, match=r"'income': '25\.000' could be"):
            model.predict(X.assign(income="25.000"))
        with pytest.warns(UserWarning, match="In 'size', 240 rows have a number over 10"):
            model.predict(X.assign(size=50))
