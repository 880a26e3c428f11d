"""MovieLens with default options, beside a ridge on its ids: python benchmarks/ratings.py"""

import time

import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from table_sets import data_folder

import wingspan

IDS = ["userId", "movieId"]

ratings = pd.read_csv(data_folder() / "movielens/ratings.csv.gz")
train, test = train_test_split(ratings, test_size=0.2, random_state=0)
ridge = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(alpha=5))
ridge.fit(train[IDS], train.rating)
print(f"Ridge: {root_mean_squared_error(test.rating, ridge.predict(test[IDS])):.4f}")

started = time.monotonic()
model = wingspan.fit(train, "rating")
seconds, summary = time.monotonic() - started, model.summary
found = root_mean_squared_error(test.rating, model.predict(test))
print(f"Wingspan: {found:.4f} in {seconds:.0f} s, which claimed {summary['score']:.4f}")
print(summary["split"]["by"], summary["members"], summary["failures"])
