# %% [markdown]
# # Classifying text from a few examples
#
# Words and their fragments can only match what the training texts spelt. A pretrained sentence
# encoder knows that "vehicle" is near "car", which matters most where examples are few. `fit` tries
# both, and keeps the encoder if it wins beyond noise.

# %%
import common
import matplotlib.pyplot as plt
import pandas as pd

import wingspan

args = common.arguments()  # In a notebook: common.arguments("path/to/banking77")
if args.folder:  # It holds train.csv.gz and test.csv.gz, with the columns `text` and `category`.
    train, test = (pd.read_csv(args.folder / f"{part}.csv.gz") for part in ("train", "test"))
else:
    from sklearn.datasets import fetch_20newsgroups

    posts = (fetch_20newsgroups(subset=part, remove=["headers"]) for part in ("train", "test"))
    train, test = (
        pd.DataFrame({"text": each.data, "category": [each.target_names[k] for k in each.target]})
        for each in posts
    )
if args.small:
    train = train[train.category.isin(train.category.unique()[:16])]
    test = test[test.category.isin(train.category)]
train = train.groupby("category").sample(10, random_state=0)
test = test.sample(400 if args.small else 1000, random_state=0)

# %%
accuracy = {}
for name, pretrained in [("N-grams alone", False), ("With a sentence encoder", True)]:
    model = wingspan.fit(train, "category", budget=30, pretrained=pretrained)
    accuracy[name] = (model.predict(test) == test.category).mean()
    print(f"{name}: {accuracy[name]:.1%} of test texts right")

# %% [markdown]
# The model takes a string as it is, and can say which words led to its answer.

# %%
text = test.text.iloc[0]
print(text, model.predict(text), model.explain([text]).words_text.iloc[0], sep="\n")

# %%
figure, ax = plt.subplots(figsize=(7, 2))
common.bars(ax, accuracy, f"Learning from {len(train)} texts", "test texts right")
common.show(figure, args.out / "text.png")
