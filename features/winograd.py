"""3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3).

OpenVINO's fp32 convolutions run near the CPU's peak, so only fewer operations are faster.
Each 6×6 tile d of the input gives a 4×4 tile of the output: Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

B_T = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
G_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # 24 G
A_T = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


class Winograd(nn.Module):
    """Compute `conv` on feature maps of `size` × `size`."""

    def __init__(self, conv: nn.Conv2d, size: int) -> None:
        super().__init__()
        self.size, self.tile_count = size, -(-size // 4)
        self.in_channels, self.out_channels = conv.in_channels, conv.out_channels
        # `split` tiles a whole row and transforms the tiles; `merge` is the output transform.
        split = torch.zeros(6 * self.tile_count, 4 * self.tile_count + 2)
        merge = torch.zeros(4 * self.tile_count, 6 * self.tile_count)
        for t in range(self.tile_count):
            split[6 * t : 6 * t + 6, 4 * t : 4 * t + 6] = torch.tensor(B_T)
            merge[4 * t : 4 * t + 4, 6 * t : 6 * t + 6] = torch.tensor(A_T)
        self.split = nn.Parameter(split[:, 1 : size + 1].clone())  # other columns multiply padding
        self.merge = nn.Parameter(merge[:size].clone())
        g = torch.tensor(G_24, dtype=torch.float64) / 24
        weight = torch.einsum("ai,kcij,bj->abkc", g, conv.weight.double(), g)
        self.weight = nn.Parameter(weight.float().reshape(-1, self.in_channels, 1, 1))
        self.bias = conv.bias

    def forward(self, maps: Tensor) -> Tensor:
        s, t, c, k = self.size, self.tile_count, self.in_channels, self.out_channels
        x = self.split @ maps.permute(0, 2, 3, 1).reshape(-1, s, c)  # (n·s, t·6, c)
        x = self.split @ x.reshape(-1, s, t * 6 * c)  # (n, t·6, t·6·c)
        x = x.reshape(-1, 6, t, 6 * c).transpose(1, 2)  # (n·t, t, 6, 6·c)
        # The tiles of all views form one row, so the weights are read from memory once per batch.
        x = x.reshape(1, 1, -1, 36 * c).permute(0, 3, 1, 2)
        x = functional.conv2d(x, self.weight, groups=36).permute(0, 2, 3, 1)
        x = x.reshape(-1, t, 6, 6 * k).transpose(1, 2)  # (n·t, 6, t, 6·k)
        x = self.merge @ x.reshape(-1, t * 6, t * 6 * k)  # (n, s, t·6·k)
        x = self.merge @ x.reshape(-1, t * 6, k)  # (n·s, s, k)
        x = x if self.bias is None else x + self.bias
        return x.reshape(-1, s, s, k).permute(0, 3, 1, 2)


@torch.no_grad()
def apply_winograd(network: nn.Module, example: Tensor) -> None:
    """Replace, in place, the convolutions that Winograd speeds up for batches like `example`."""
    shapes: dict[nn.Module, set[torch.Size]] = {}
    hooks = [
        module.register_forward_pre_hook(
            lambda conv, inputs: shapes.setdefault(conv, set()).add(inputs[0].shape[2:])
        )
        for module in network.modules()
        if _is_plain_3x3(module)
    ]
    network(example[:1])
    for hook in hooks:
        hook.remove()
    for name, conv in list(network.named_modules()):
        if isinstance(conv, nn.Conv2d) and len(shapes.get(conv, ())) == 1:
            ((size, width),) = shapes[conv]
            # Transform cost grows with `size`, and few tiles do not amortise 4 times the weights.
            is_small = 4 * size <= min(conv.in_channels, conv.out_channels)
            if size == width and is_small and len(example) * size * size >= 384:
                network.set_submodule(name, Winograd(conv, size))


def _is_plain_3x3(conv: nn.Module) -> bool:
    return (
        type(conv) is nn.Conv2d
        and (conv.kernel_size, conv.groups, conv.padding_mode) == ((3, 3), 1, "zeros")
        and conv.stride == conv.padding == conv.dilation == (1, 1)
    )
