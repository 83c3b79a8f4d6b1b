import torch
from mmpretrain.structures import DataSample

from mmpretrain_mambacnn.models import AverageViews


class Classifier(torch.nn.Module):
    test_step = None


def create_view(scores, uncertain):
    scores = torch.tensor(scores)
    sample = DataSample().set_pred_score(scores).set_pred_label(scores.argmax())
    sample.set_data(dict(logits=scores.log(), uncertain=uncertain))
    return sample


def test_every_field_is_merged_over_all_views():
    model = AverageViews(Classifier())
    (merged,) = model.merge_preds([[create_view([0.6, 0.4], False), create_view([0.1, 0.9], True)]])
    torch.testing.assert_close(merged.pred_score, torch.tensor([0.35, 0.65]))
    torch.testing.assert_close(merged.logits, torch.tensor([0.06, 0.36]).log() / 2)
    assert (merged.pred_label.tolist(), merged.uncertain) == ([1], True)
