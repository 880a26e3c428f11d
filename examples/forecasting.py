# %% [markdown]
# # Forecasting sales that depend on a plan
#
# A forecast of the target's own past can find the week, but not next Tuesday's promotion. A column
# whose future is known, because we decide it, can tell the model both. The sales here are
# simulated, so that we know the best that any forecast could do.

# %%
import common
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import wingspan

args = common.arguments()
HORIZON = 14

rng = np.random.default_rng(0)
dates = pd.date_range("2023-01-02", periods=200 if args.small else 730)
stores = []
for number in range(3 if args.small else 12):
    promo = rng.random(len(dates)) < 0.2
    week = np.array([0.8, 0.8, 0.9, 1.0, 1.2, 1.5, 0.8])[dates.day_of_week]
    level = (60 + 15 * number) * np.exp(rng.normal(0, 0.005, len(dates)).cumsum())
    mean = level * week * (1 + 0.6 * promo)
    columns = {"store": f"store {number + 1}", "date": dates, "promo": promo}
    stores.append(pd.DataFrame(columns | {"units": rng.poisson(mean), "mean": mean}))
sales = pd.concat(stores)
is_past = sales.date < dates[-HORIZON]
history, later = sales[is_past].drop(columns="mean"), sales[~is_past]

# %% [markdown]
# We fit twice. Without `known`, the promotions are still read, but only up to the day of the
# forecast. A model holds no history, so `forecast` is given it again, with the plans.

# %%
options = {"time": "date", "sequence": "store", "horizon": HORIZON}
options |= {"model": "linear"} if args.small else {"budget": 20}
blind = wingspan.fit(history, "units", **options)
informed = wingspan.fit(history, "units", known="promo", **options)
forecasts = {
    "Without the plans": blind.forecast(history),
    "With the plans": informed.forecast(history, future=later[["store", "date", "promo"]]),
}
print(forecasts["With the plans"].head())

units = later.units.to_numpy()
errors = {name: np.abs(each.prediction - units).mean() for name, each in forecasts.items()}
errors["The true mean"] = np.abs(later["mean"] - units).mean()
for name, error in errors.items():
    print(f"{name}: an MAE of {error:.1f} units a day")

# %%
figure, axes = plt.subplots(1, 2, figsize=(12, 4), sharey=True)
shown = sales[sales.store == "store 1"][-3 * HORIZON :]
for ax, (name, each) in zip(axes, forecasts.items(), strict=True):
    own = each[each.store == "store 1"]
    ax.fill_between(own.date, own.low, own.high, alpha=0.2, label="90% interval")
    ax.plot(shown.date, shown.units, color="black", linewidth=1, label="units sold")
    ax.plot(own.date, own.prediction, linewidth=2, label="forecast")
    ax.plot(shown.date[shown.promo], shown.units[shown.promo], "o", color="C1", label="promotion")
    ax.set(title=f"{name}: MAE {errors[name]:.1f} over all stores", xticks=shown.date[::HORIZON])
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
common.show(figure, args.out / "forecasting.png")
