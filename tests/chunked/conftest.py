import pytest
from clusters import local_cluster


@pytest.fixture(scope="module")
def client():
    with local_cluster() as client:
        yield client
