"""Explaining what `predict` gives for a forecast, with one effect for each column.

The base is the target's mean over the window. The target's own effect is what its history alone
adds to that. The other columns share the rest by their Shapley values, where a column that is left
out is missing, and so counts as its recent average.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats, Index, Inputs
from wingspan.data.examples import Examples
from wingspan.data.panel.schema import ForecastSchema
from wingspan.explain.explainer import Explanation
from wingspan.explain.parts import Parts
from wingspan.explain.shapley import Game, Masks, shapley
from wingspan.tasks.forecast import Forecast

_ORDERS = 4


@dataclass(frozen=True)
class ForecastExplainer:
    schema: ForecastSchema
    task: Forecast
    run: Callable[[Inputs], Floats]
    of: int  # The target.

    def explain(self, examples: Examples) -> Iterator[Explanation]:
        schema, target = self.schema, self.schema.targets[self.of]
        names = [column.name for column in schema.table.columns]
        names += [schema.clock.column] if schema.clock and schema.calendar else []
        for row in np.arange(len(examples.table))[:, None]:
            own = {name: batch[row] for name, batch in examples.inputs.items()}
            history = own["x"][0, :, self.of]
            base = np.nan if np.isnan(history).all() else float(np.nanmean(history))
            alone, effects, value = self._shares(own, len(names))
            effects[self.of] = alone - base
            parts = Parts(history, np.zeros(1, np.intp), names, np.asarray)
            yield Explanation(examples.table.take(row), target, value, base, effects, parts, {})

    def _shares(self, own: dict[str, Floats], count: int) -> tuple[float, Floats, float]:
        """Return the answer from the target alone, the other columns' effects, and the answer."""

        def play(masks: Masks, _: Index | None = None) -> Floats:
            masks = masks | (np.arange(count) == self.of)
            inputs = {
                name: np.where(masks[:, None, span.columns], own[name], np.nan)
                for name, span in self.schema.spans.items()
            }
            if "time" in own:
                inputs["time"] = np.where(masks[:, -1], own["time"], np.nan)
            return self.task.steps(self.run(inputs))[:, self.of, -1, 0]

        alone, value = play(np.array([[False], [True]]).repeat(count, axis=1)).tolist()
        differs = (np.arange(count) != self.of)[None]
        game = Game(play, differs, np.array([alone]), value, self.schema.batch_rows)
        return alone, shapley(game, _ORDERS)[1], value
