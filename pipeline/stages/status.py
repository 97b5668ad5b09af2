"""`mvpipe status`."""

from ...data.store.workspace import Workspace
from ..artifacts.inventory import InventoryItem, list_inventory
from ..config import StatusConfig
from ..options import stage


@stage(StatusConfig)
def status(config: StatusConfig) -> list[InventoryItem]:
    return list_inventory(Workspace.open(config.workspace))
