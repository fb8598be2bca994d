"""A plan's time and cost, in words."""

from finetune_api.plan import Plan
from finetune_api.times import format_duration


def describe_forecast(plan: Plan) -> list[str]:
    if not (plan.seconds and plan.device_seconds and plan.forecast):
        return ["The time is unknown until the rows can be read, or training.maxSteps is set."]
    cost = "set compute.pricePerDeviceHour for the cost" if plan.cost is None else f"a cost of {plan.cost:,.2f}"
    least, most = format_duration(plan.forecast.least), format_duration(plan.forecast.most)
    return [
        f"About {format_duration(plan.seconds)}, or {plan.device_seconds / 3600:,.2f} device-hours; {cost}.",
        f"It may take from {least} to {most}. That is from {plan.forecast.basis}.",
    ]
