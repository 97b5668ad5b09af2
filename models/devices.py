"""The device that trains a model. This module does not import torch."""


def select_training_device(device: str) -> tuple[str, str]:
    """Return the device that trains for the resolved `--device`, and a notice if they differ."""
    if device == "mps":
        return "cpu", "Training runs on the CPU: --device mps applies only to feature extraction."
    return device, ""
