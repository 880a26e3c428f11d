"""What is particular to a model that forecasts: its forecasts, its scores and its stream."""

from wingspan.model.forecast.model import ForecastModel

__all__ = ["ForecastModel"]
