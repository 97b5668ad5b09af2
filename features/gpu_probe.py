"""A script that prints, as JSON, the GPUs on which torch can run a kernel, and the last error."""

import json

import torch


def main() -> None:
    devices, cause = [], ""
    for index in range(max(1, torch.cuda.device_count())):  # with no device, torch gives the cause
        try:
            torch.ones(1, device=f"cuda:{index}").add(1).item()
            properties = torch.cuda.get_device_properties(index)
            devices.append([str(properties.uuid), properties.name])
        except (RuntimeError, AssertionError) as error:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    print(json.dumps([devices, cause]))


if __name__ == "__main__":
    main()
