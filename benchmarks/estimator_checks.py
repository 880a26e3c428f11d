"""scikit-learn's estimator checks, on the whole search: python benchmarks/estimator_checks.py

The tests run them with one learner. A budget in seconds may be given.
"""

import logging
import sys
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

import wingspan

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    budget = float(sys.argv[1]) if sys.argv[1:] else None
    for kind in (wingspan.AutoClassifier, wingspan.AutoRegressor):
        results = check_estimator(kind(budget=budget), on_fail=None, on_skip=None)
        print(kind.__name__, dict(Counter(each["status"] for each in results)), flush=True)
        for each in results:
            if each["status"] != "passed":
                print(" ", each["check_name"], each["status"], repr(each["exception"])[:200])
