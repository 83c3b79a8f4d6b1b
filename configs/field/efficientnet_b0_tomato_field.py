# The field recipe without the Mamba branch.
_base_ = "../mambacnn_tomato_field.py"

model = dict(
    backbone=dict(_base_.model.backbone.cnn, _delete_=True),
    neck=dict(type="GlobalAveragePooling", _delete_=True),
    head=dict(in_channels=1280),
)
# These negatives are excluded from training, to measure abstention on unseen classes.
held_out = [
    "Cherry leaf",
    "grape leaf",
    "grape leaf black rot",
    "Spider mites Two-spotted spider mite",
]
train_dataloader = dict(dataset=dict(held_out=held_out))
