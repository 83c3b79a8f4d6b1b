# A tiny Mamba-CNN, from scratch, on synthetic leaves. It only shows that the software runs.
_base_ = "mambacnn_tomato.py"

model = dict(
    backbone=dict(
        cnn=dict(model_name="test_efficientnet", pretrained=False),
        mamba=dict(arch="tiny", img_size=64, patch_size=8),
    ),
    neck=dict(in_channels=(256, 32), out_channels=64),
    head=dict(in_channels=64),
)

data_options = dict(data_root="data/synthetic")
train_pipeline = [
    dict(type="LoadPhoto"),
    dict(type="RandomRotateScale", size=64),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [dict(type="LoadPhoto"), dict(type="ResizeFrame", size=64), dict(type="PackInputs")]
train_dataloader = dict(batch_size=8, dataset=dict(data_options, pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(data_options, pipeline=test_pipeline))
train_cfg = dict(max_epochs=10)
default_hooks = dict(logger=dict(interval=50))
