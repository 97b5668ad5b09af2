"""The interface between the router and a page."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from ..stages.browse import Collection
from .tab import Tab


class Page(ABC):
    """`parameters` is the query of its address. The router shows any error that `build` raises."""

    def __init__(self, tab: Tab, collection: Collection, parameters: Mapping[str, str]) -> None:
        self.tab, self.collection, self.parameters = tab, collection, parameters

    @abstractmethod
    async def build(self) -> None: ...
