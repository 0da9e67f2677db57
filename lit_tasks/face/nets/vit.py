"""The vision transformers of arcface_torch, with its names for their weights."""

import torch
from timm.layers import PatchEmbed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.nn.layers import Stage, check_size


class FaceViT(Rebuildable, nn.Module):
    """Faces ``[B, 3, H, W]`` to embeddings ``[B, embedding_size]``, from all patches' tokens.

    Width and depth are 256 and 12 for ``vit_t``, 512 and 12 for ``vit_s``, 512 and 24 for
    ``vit_b``, and 768 and 24 for ``vit_l``.

    Args:
        width: The length of a token.
        depth: The number of blocks.
        heads: The attention heads of a block.
        patch_size: The side of a patch, in pixels. What is left over at the edges is not used.
        image_size: Height and width of the faces, in pixels.
        embedding_size: The length of an embedding.
        drop_path: How often the last block is skipped in training; earlier ones less often.
        mask_ratio: The share of patches that training leaves out.
        checkpoint_activations: Recompute activations in backward, to save memory.
    """

    def __init__(
        self,
        width: int = 512,
        depth: int = 24,
        heads: int = 8,
        patch_size: int = 9,
        image_size: Size = 112,
        embedding_size: int = 512,
        drop_path: float = 0.1,
        mask_ratio: float = 0.1,
        checkpoint_activations: bool = False,
    ) -> None:
        super().__init__()
        self.image_size = height_and_width(image_size)
        self.embedding_size = embedding_size
        self.patch_embed = PatchEmbed(self.image_size, patch_size, embed_dim=width)
        patches = self.patch_embed.num_patches
        self.kept_patches = max(1, int(patches * (1 - mask_ratio)))
        self.pos_embed = nn.Parameter(torch.empty(1, patches, width))
        # DDP refuses a trainable parameter that no step uses.
        self.mask_token = nn.Parameter(torch.empty(1, 1, width), self.kept_patches < patches)
        rates = (drop_path * number / max(1, depth - 1) for number in range(depth))
        blocks = (Block(width, heads, drop_path=rate, act_layer=nn.ReLU6) for rate in rates)
        self.blocks = Stage(*blocks, checkpoint_activations=checkpoint_activations)
        self.norm = nn.LayerNorm(width)
        self.feature = nn.Sequential(
            nn.Linear(width * patches, width, bias=False),
            nn.BatchNorm1d(width, eps=2e-5),
            nn.Linear(width, embedding_size, bias=False),
            nn.BatchNorm1d(embedding_size, eps=2e-5),
        )
        linears = [layer for layer in self.modules() if isinstance(layer, nn.Linear)]
        for weight in (self.pos_embed, self.mask_token, *(layer.weight for layer in linears)):
            nn.init.normal_(weight, std=0.02)
        for layer in linears:
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def no_weight_decay(self) -> set[str]:
        return {"pos_embed", "mask_token"}

    def forward(self, faces: Tensor) -> Tensor:
        check_size(faces, self.image_size)
        tokens = self.patch_embed(faces) + self.pos_embed
        if self.training and self.kept_patches < tokens.shape[1]:
            order = torch.rand(tokens.shape[:2], device=tokens.device).argsort(1)
            kept = order[:, : self.kept_patches, None].expand(-1, -1, tokens.shape[2])
            encoded = self.norm(self.blocks(tokens.gather(1, kept)))
            tokens = self.mask_token.to(encoded.dtype).expand_as(tokens).scatter(1, kept, encoded)
        else:
            tokens = self.norm(self.blocks(tokens))
        # A sum over tens of thousands of features can overflow fp16.
        with torch.autocast(faces.device.type, enabled=False):
            return self.feature(tokens.flatten(1).to(self.pos_embed.dtype))
