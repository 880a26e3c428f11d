import pytest

import wingspan


@pytest.fixture(scope="session", params=["logistic", "trees"])
def classifier(request, make_shop):
    return wingspan.fit(make_shop(300), "bought", drop="spend", model=request.param, jobs=1)
