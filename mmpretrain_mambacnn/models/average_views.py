"""Test-time augmentation that merges every field of a prediction."""

import torch
from mmengine.model import BaseTTAModel
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample


@MODELS.register_module()
class AverageViews(BaseTTAModel):
    """Average the predictions for an image's views. The result is uncertain if any view's is.

    mmpretrain's `AverageClsScoreTTA` averages only `pred_score`, and copies the other fields
    from the first view.
    """

    def merge_preds(self, data_samples_list: list[list[DataSample]]) -> list[DataSample]:
        return [_merge_views(views) for views in data_samples_list]


def _merge_views(views: list[DataSample]) -> DataSample:
    merged = views[0].new()
    for key in ("pred_score", "raw_score", "logits", "features", "branch_weights"):
        if merged.get(key) is not None:
            merged.set_data({key: torch.stack([view.get(key) for view in views]).mean(0)})
    if "uncertain" in merged:
        merged.uncertain = any(view.uncertain for view in views)
    return merged.set_pred_label(merged.pred_score.argmax(0, keepdim=True))
