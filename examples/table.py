# %% [markdown]
# # From a raw file to a served model
#
# Which customers of a telephone company will leave? The file is used as it was published: it has an
# identifier, words for yes and no, and blanks in a column of numbers.

# %%
import json
import re
import subprocess
import sys
import urllib.request

import common
import matplotlib.pyplot as plt
import pandas as pd

import wingspan

args = common.arguments()  # In a notebook: common.arguments("path/to/telco-churn")
source = next(args.folder.glob("*.csv*")) if args.folder else common.TELCO_CHURN
customers = pd.read_csv(source, dtype=str, keep_default_na=False)  # We only cut it in two.
train, test, saved = (args.out / name for name in ("train.csv", "test.csv", "churn.wing"))
customers[:-1500].to_csv(train, index=False)
customers[-1500:].to_csv(test, index=False)

# %% [markdown]
# `fit` works out the columns, chooses a model, and saves it with a report, `churn.html`. The test
# rows, which it has never seen, should bear out the score that it claims.

# %%
model = wingspan.fit(train, "Churn", budget=4 if args.small else 30, output=saved)
claimed, tested = model.summary["score"], model.evaluate(test)["metrics"]["log_loss"]["value"]
print(model, f"On the test rows its log loss is {tested:.4f}.", sep="\n")

# %% [markdown]
# `wingspan serve churn.wing` puts the model behind HTTP. A request is a list of rows.

# %%
record = customers.drop(columns="Churn").iloc[-2].to_dict()
command = [sys.executable, "-m", "wingspan", "serve", saved, "--port", "0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        address = re.search(r"http://\S+", server.stderr.readline())[0].rstrip("/.,")
        body, headers = json.dumps([record]).encode(), {"Content-Type": "application/json"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        [answer] = json.load(
            direct.open(urllib.request.Request(f"{address}/predict", body, headers))
        )
    finally:
        server.terminate()
print(answer)

# %% [markdown]
# The effects of this customer's columns add up to the distance from a typical customer's risk.

# %%
effects = model.explain([record]).filter(like="effect_").iloc[0].astype(float)
effects = 100 * effects[effects.abs().nlargest(8).index[::-1]]
names = [name.removeprefix("effect_") for name in effects.index]
figure, ax = plt.subplots(figsize=(7, 3.5))
ax.barh([f"{name}: {record[name]}" for name in names], effects, height=0.6)
ax.set(title=f"Why this customer's risk is {answer['proba_Yes']:.0%}", xlabel="percentage points")
common.show(figure, args.out / "table.png")
