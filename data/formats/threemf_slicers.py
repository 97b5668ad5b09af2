"""The helper volumes that slicers list in a 3MF package: modifiers, negative parts, supports."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from xml.etree import ElementTree

CONFIG_PARTS = ("metadata/slic3r_pe_model.config", "metadata/model_settings.config")
HELPER_OBJECT_TYPES = ("other", "support", "solidsupport")
CURA_HELPER_SETTINGS = [
    f"cura:{name}_mesh" for name in ("anti_overhang", "cutting", "infill", "support")
]
BAMBU_HELPER_SUBTYPES = ("negative_", "modifier_", "support_", "precise_seam_")


@dataclass
class HelperVolumes:
    """Both tables are keyed by the id of an object in the root model."""

    # PrusaSlicer: ranges of the object's faces.
    face_ranges: dict[str, list[slice]] = field(default_factory=lambda: defaultdict(list))
    # Bambu Studio and OrcaSlicer: per (object, component), a flag for each occurrence in order.
    components: dict[tuple, deque[bool]] = field(default_factory=lambda: defaultdict(deque))

    def parse_config(self, config: bytes) -> None:
        """Add the volumes of `config`, the content of one of `CONFIG_PARTS`."""
        for item in ElementTree.fromstring(config).iter("object"):
            for volume in item.iter("volume"):
                metadata = {entry.get("key"): entry.get("value") for entry in volume}
                volume_type = metadata.get("volume_type", "ModelPart")
                if volume_type != "ModelPart" or metadata.get("modifier") == "1":
                    first, last = int(volume.attrib["firstid"]), int(volume.attrib["lastid"])
                    self.face_ranges[item.attrib["id"]].append(slice(first, last + 1))
            for part in item.iter("part"):
                is_helper = part.get("subtype", "").startswith(BAMBU_HELPER_SUBTYPES)
                self.components[item.get("id"), part.get("id")].append(is_helper)

    def pop_component(self, object_id: str | None, component_id: str) -> bool:
        """Return whether the next use of `component_id` in `object_id` is a helper volume."""
        flags = self.components.get((object_id, component_id))
        return flags.popleft() if flags else False
