import pytest

from ldlm_core import load_corpus
from tests.data.user_files import as_csv


@pytest.fixture
def save(tmp_path):
    def write(content, name="reviews.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "reviews.csv"
    path.write_bytes(as_csv().encode())
    return load_corpus(path)
