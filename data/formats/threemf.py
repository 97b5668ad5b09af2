"""3MF: the parts of the package, and the build that they define."""

import io
import zipfile
from xml.etree import ElementTree

from ..mesh import Mesh
from ..source import MAX_FILE_BYTES, get_size_violation
from .context import ReadContext
from .scene import flatten_scene
from .threemf_model import ModelParser, normalise_part_name
from .threemf_slicers import CONFIG_PARTS, HelperVolumes
from .validation import SIMPLIFY_ADVICE, FormatError, wrap_parser_errors

MAX_METADATA_BYTES = 64 << 20  # these parts are parsed into a tree, whereas models are streamed


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    with wrap_parser_errors("3MF"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {normalise_part_name(member.filename): member for member in archive.infolist()}
        total_bytes = sum(member.file_size for member in members.values())
        if violation := get_size_violation(total_bytes, len(data), MAX_FILE_BYTES):
            raise FormatError(violation, SIMPLIFY_ADVICE)

        root = "3d/3dmodel.model"
        if "_rels/.rels" in members:
            for relation in ElementTree.fromstring(_read_metadata(archive, members["_rels/.rels"])):
                if relation.get("Type", "").endswith("/3dmodel"):
                    root = normalise_part_name(relation.attrib["Target"])
        helper_volumes = HelperVolumes()
        for name in filter(members.__contains__, CONFIG_PARTS):
            try:
                helper_volumes.parse_config(_read_metadata(archive, members[name]))
            except ElementTree.ParseError:
                context.repairs.append(f"kept any helper volumes: {name!r} is not valid XML")

        parser = ModelParser(root, helper_volumes, context)
        for part in parser.parts:  # components append the parts that they refer to
            if part not in members:
                raise FormatError(f"lacks its part {part!r}")
            with archive.open(members[part]) as file:
                parser.parse_part(part, file)
        return flatten_scene(parser.build_scene())


def _read_metadata(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if violation := get_size_violation(member.file_size, member.compress_size, MAX_METADATA_BYTES):
        raise FormatError(f"has a part, {member.filename!r}, that {violation}")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)  # `archive.read` would inflate past that size
