"""A plan's time and cost, in words."""

from finetune_api.status.plan import Plan
from finetune_api.times import format_duration


def describe_forecast(plan: Plan, *, on_cpu: bool) -> list[str]:
    if not (plan.seconds and plan.device_seconds and plan.forecast):
        return ["The time is unknown until the rows can be read, or training.maxSteps is set."]
    cost = f"a cost of {_amount(plan.cost)}" if plan.cost is not None else "set compute.pricePerDeviceHour for the cost"
    doubt = "A busy machine takes longer." if on_cpu else "No run on a card has checked that range."
    least, most = format_duration(plan.forecast.least), format_duration(plan.forecast.most)
    return [
        f"About {format_duration(plan.seconds)}, or {_amount(plan.device_seconds / 3600)} device-hours; {cost}.",
        f"It may take from {least} to {most}. That is from {plan.forecast.basis}.",
        f"{doubt} It leaves out prepare, any wait for devices, evaluation and publishing.",
    ]


def _amount(number: float) -> str:
    return "under 0.01" if number < 0.005 else f"{number:,.2f}"
