"""A head that pools tokens by attention, so that a small lesion decides the class."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from ..data.labels.classes import match_class
from ..errors import UserError
from .heads import Features, FieldClsHead
from .outputs import SIMILAR_CLASSES, UNCERTAINTY_REASONS, ClassifierOutput, compute_evidence_box


class TokenEmbedding(nn.Module):
    """Standardize and embed the tokens of one feature map, and score them for attention."""

    def __init__(self, in_channels: int, out_channels: int, token_drop_rate: float) -> None:
        super().__init__()
        self.token_drop_rate = token_drop_rate
        self.norm = nn.BatchNorm1d(in_channels, affine=False)
        self.projection = nn.Linear(in_channels, out_channels)
        self.attention = nn.Linear(out_channels, 1)

    def normalize_tokens(self, feature_map: Tensor) -> Tensor:
        """Return the standardized tokens, shape (batch_size, num_tokens, in_channels)."""
        tokens = feature_map.flatten(2).transpose(1, 2)
        if self.training and self.token_drop_rate:
            count = max(round(tokens.shape[1] * (1 - self.token_drop_rate)), 1)
            tokens = tokens[:, torch.randperm(tokens.shape[1], device=tokens.device)[:count]]
        return self.norm(tokens.float().flatten(0, 1)).reshape(tokens.shape)

    def forward(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Embed the tokens.

        Args:
            feature_map: Shape (batch_size, in_channels, rows, columns).

        Returns:
            The embeddings, shape (batch_size, num_tokens, out_channels), and the attention
            logits, shape (batch_size, num_tokens, 1).
        """
        embeddings = F.gelu(self.projection(self.normalize_tokens(feature_map)))
        return embeddings.float(), self.attention(embeddings).float()


@MODELS.register_module()
class AttentionPoolClsHead(FieldClsHead):
    """Embed each token of the backbone's feature maps, and pool the embeddings by attention.

    It needs no neck. Each feature map is a branch with its own pooling and loss, and the logits are
    their weighted mean. The first branch also gives the evidence maps and the wide output.
    The unknown output keeps its probability, so the class probabilities can sum to less than 1.

    Args:
        num_classes: The number of classes.
        in_channels: The number of channels of the feature map, or of each of several.
        hidden_channels: The size of a token's embedding.
        branch_weights: The relative weight of each branch's logits. Equal by default.
        class_names: The classes in label order, to find `healthy` and `SIMILAR_CLASSES`. The
            runner fills in a config that has this key.
        token_drop_rate: The fraction of the token positions that a training step omits.
        bag_size: Adds a loss on each image pooled with the tokens of this many healthy images,
            which trains the head to find one diseased tile. 0 disables it.
        tiled_healthy_bias: Added to the `healthy` logit of frames that `RegionClassifier` has
            tiled, because each further tile can contribute a false lesion.
        tiled_logit_scale: Then multiplies their logits, which pooling over many tiles shrinks.
        temperature: The temperature until `CalibrationHook` fits one.
        threshold: The abstention threshold until then.
        **options: Passed to `FieldClsHead`.
    """

    class_indexed_keys = ("fc.weight", "fc.bias", "memory")

    def __init__(
        self,
        num_classes: int,
        in_channels: int | Sequence[int],
        hidden_channels: int = 128,
        branch_weights: Sequence[float] = (),
        class_names: Sequence[str] = (),
        token_drop_rate: float = 0.5,
        bag_size: int = 0,
        tiled_healthy_bias: float = 0.0,
        tiled_logit_scale: float = 1.0,
        temperature: float = 1.0,
        threshold: float | None = None,
        **options: Any,
    ) -> None:
        options.setdefault("init_cfg", None)
        channels = [in_channels] if isinstance(in_channels, int) else in_channels
        pooled_channels = hidden_channels * len(channels)
        super().__init__(num_classes=num_classes, in_channels=pooled_channels, **options)
        if not 0 <= token_drop_rate < 1:
            raise UserError(f"token_drop_rate must be in [0, 1), got {token_drop_rate}.")
        weights = branch_weights or [1.0] * len(channels)
        if len(weights) != len(channels) or min(weights) <= 0:
            raise UserError(f"branch_weights needs {len(channels)} positive values, got {weights}.")
        self.branch_weights = [weight / sum(weights) for weight in weights]
        self.tiled_healthy_bias, self.tiled_logit_scale = tiled_healthy_bias, tiled_logit_scale
        self.bag_size, self.num_softmax_outputs = bag_size, self.fc.out_features
        self.branches = nn.ModuleList(
            TokenEmbedding(count, hidden_channels, token_drop_rate) for count in channels
        )
        self.wide_fc = nn.Linear(channels[0], 1)
        nn.init.constant_(self.wide_fc.bias, -4.0)  # Few training images are wide.
        for buffer in (self.temperature, self.field_temperature):
            buffer.fill_(temperature)
        for buffer in (self.threshold, self.field_threshold):
            buffer.fill_(buffer if threshold is None else threshold)

        healthy = match_class("healthy", class_names)
        self.healthy_label = -1 if healthy is None else healthy
        pairs = ([match_class(name, class_names) for name in pair] for pair in SIMILAR_CLASSES)
        self.similar_labels = [pair for pair in pairs if None not in pair]

    def embed_tokens(self, feats: Features) -> list[tuple[Tensor, Tensor]]:
        """Return the result of each branch's `TokenEmbedding` for the last maps of `feats`."""
        maps = feats[-len(self.branches) :]
        if [item.ndim for item in maps] != [4] * len(self.branches):
            raise UserError(
                "AttentionPoolClsHead needs one feature map (batch_size, channels, rows, columns) "
                f"for each of in_channels, got {[tuple(item.shape) for item in feats]}. Remove "
                "the neck, and give a transformer of mmpretrain out_type='featmap'."
            )
        return [branch(item) for branch, item in zip(self.branches, maps, strict=True)]

    def pre_logits(self, feats: Features) -> Tensor:
        """Return the pooled embeddings, shape (batch_size, num_branches * hidden_channels)."""
        if isinstance(feats, _PooledFeatures):
            return feats[0]
        return _pool_branches(self.embed_tokens(feats))[0]

    def forward(self, feats: Features) -> Tensor:
        """Return the uncalibrated logits, shape (batch_size, num_outputs)."""
        return self._adjust_tiled_logits(super().forward(feats), feats)

    def _adjust_tiled_logits(self, logits: Tensor, feats: Features) -> Tensor:
        if (is_tiled := getattr(feats, "is_tiled", None)) is None:
            return logits
        is_healthy = torch.arange(logits.shape[1], device=logits.device) == self.healthy_label
        adjusted = (logits + self.tiled_healthy_bias * is_healthy.float()) * self.tiled_logit_scale
        return adjusted.where(is_tiled[:, None], logits)

    def compute_wide_logits(self, feats: Features) -> Tensor:
        """Return the logit that each image shows many small leaves, shape (batch_size,)."""
        norm: Any = self.branches[0].norm  # `ModuleList` erases the type.
        mean_token = feats[-len(self.branches)].float().mean((2, 3))
        standardized = (mean_token - norm.running_mean) / (norm.running_var + norm.eps).sqrt()
        return self.wide_fc(standardized.detach())[:, 0].float()

    def _compute_branch_logits(self, embeddings: Tensor, index: int) -> Tensor:
        """Classify the embeddings of one branch. The weighted mean over the branches is `fc`."""
        weight = self.fc.weight.chunk(len(self.branches), 1)[index] / self.branch_weights[index]
        return F.linear(embeddings, weight, self.fc.bias).float()

    def loss(
        self, feats: Features, data_samples: list[DataSample], **options: Any
    ) -> dict[str, Tensor]:
        """Compute the losses of `FieldClsHead`, of the bags and of the wide output.

        Args:
            feats: Feature maps, each of shape (batch_size, channels, rows, columns).
            data_samples: The samples with their labels. With `is_wide`, they train the wide output.
            **options: Passed to the loss module.

        Returns:
            The scalar losses by name.
        """
        tokens = self.embed_tokens(feats)
        pooled = _pool_branches(tokens)
        losses, branch_losses = super().loss(pooled, data_samples, **options), []
        is_mixed = "gt_score" in data_samples[0]
        # A joint loss would let the branch that fits the training images best dominate.
        for index, embedding in enumerate(pooled[0].chunk(len(tokens), 1)):
            logits = self._compute_branch_logits(embedding, index)
            branch_losses.append(self._get_loss(logits, data_samples, **options)["loss"])
            if self.bag_size and not is_mixed:
                labels = torch.cat([sample.gt_label for sample in data_samples])
                bags = self._pool_bags(embedding, tokens[index][1].logsumexp(1), labels)
                logits, is_known = (
                    self._compute_branch_logits(bags, index),
                    labels < self.num_classes,
                )
                bag_loss = self.loss_module(logits, labels, weight=is_known.float())
                losses[f"bag_loss{index}"] = 0.5 * bag_loss / len(tokens)
        losses["loss"] = torch.stack(branch_losses).mean()
        if "is_wide" in data_samples[0] and not is_mixed:
            targets = torch.tensor([float(sample.is_wide) for sample in data_samples])
            logits = self.compute_wide_logits(feats)
            losses["wide_loss"] = F.binary_cross_entropy_with_logits(
                logits, targets.to(logits.device, non_blocking=True)
            )
        return losses

    def _pool_bags(self, pooled: Tensor, log_masses: Tensor, labels: Tensor) -> Tensor:
        """Pool each image with the healthy images of the batch, weighted to total `bag_size`."""
        # Pooling the tokens of several images equals pooling their pooled embeddings, with the
        # log-sum-exp of each image's attention logits as its logit.
        is_healthy = (labels == self.healthy_label).float()
        counts = is_healthy * self.bag_size / is_healthy.sum().clamp(min=1)
        counts = torch.eye(len(labels), device=labels.device) + counts
        return _pool_tokens(pooled[None], counts.log()[..., None] + log_masses)

    def compute_output(self, feats: Features) -> ClassifierOutput:
        """Compute the calibrated predictions and their evidence.

        Args:
            feats: Feature maps, each of shape (batch_size, channels, rows, columns). If the tuple
                has the mask `is_unfamiliar`, those images are uncertain.

        Returns:
            The predictions, with maps on the grid of the first branch.
        """
        tokens = self.embed_tokens(feats)
        pooled, (embeddings, attention) = _pool_branches(tokens), tokens[0]
        temperature, threshold = self.get_calibration(pooled)
        outputs = (self._adjust_tiled_logits(self(pooled), feats) / temperature[:, None]).softmax(1)
        probabilities = outputs[:, : self.num_classes]
        reason = self._find_reason(outputs, threshold, getattr(feats, "is_unfamiliar", None))

        # A token's evidence is its own class probability, scaled by its relative attention.
        relevance = ((attention - attention.amax(1, keepdim=True)) / 2).exp()
        token_scores = self._compute_branch_logits(embeddings, 0).softmax(2) * relevance
        class_maps = token_scores[..., : self.num_classes].transpose(1, 2)
        class_maps = class_maps.unflatten(2, feats[-len(tokens)].shape[2:])
        is_disease = torch.arange(self.num_classes, device=outputs.device) != self.healthy_label
        disease_probability = (probabilities * is_disease).sum(1)[:, None, None]
        score_map = (class_maps * is_disease[:, None, None]).sum(1) * disease_probability
        is_located = (reason == 0) & (probabilities.argmax(1) != self.healthy_label)
        box = compute_evidence_box(score_map * is_located[:, None, None])
        return ClassifierOutput(probabilities, reason > 0, reason, box, score_map, None, class_maps)

    def _find_reason(
        self, outputs: Tensor, threshold: Tensor, is_unfamiliar: Tensor | None
    ) -> Tensor:
        """Return each image's index into `UNCERTAINTY_REASONS`. Later reasons take precedence."""
        confidence = outputs[:, : self.num_classes].amax(1)
        is_uncertain = ~(confidence >= threshold)  # This includes NaN.
        masks = [("low_confidence", is_uncertain)]
        for first, second in self.similar_labels:
            pair_probability = outputs[:, first] + outputs[:, second]
            masks += [("similar_conditions", is_uncertain & (pair_probability >= threshold))]
        masks += [("unknown_condition", outputs[:, self.num_classes :].sum(1) > confidence)]
        masks += [] if is_unfamiliar is None else [("unfamiliar_image", is_unfamiliar)]
        reason = torch.zeros_like(confidence, dtype=torch.long)
        for name, mask in masks:
            reason = torch.where(mask, UNCERTAINTY_REASONS.index(name), reason)
        return reason

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        # The weights and the calibration of another type of head do not apply to this one.
        if f"{prefix}wide_fc.weight" not in state_dict:
            for key in [key for key in state_dict if key.startswith(prefix)]:
                del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *args)


class _PooledFeatures(tuple):
    """Marks features as pooled, for the inherited methods that call `pre_logits`."""


def _pool_tokens(embeddings: Tensor, attention: Tensor) -> Tensor:
    """Average (batch_size, num_tokens, channels) with the softmax of `attention` as weights."""
    return (attention.softmax(1) * embeddings).sum(1)


def _pool_branches(tokens: Sequence[tuple[Tensor, Tensor]]) -> _PooledFeatures:
    return _PooledFeatures([torch.cat([_pool_tokens(*branch) for branch in tokens], 1)])
