_base_ = [
    "_base_/models/mambacnn.py",
    "_base_/datasets/field_tomato5.py",
    "_base_/schedules/field.py",
    "_base_/default_runtime.py",
]

model = dict(
    backbone=dict(
        cnn=dict(model_name="tf_efficientnet_b0.ns_jft_in1k", frozen_stages=2, drop_path_rate=0.1)
    ),
    head=dict(
        type="FieldClsHead",
        unknown_output=True,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.05),
    ),
    train_cfg=dict(_delete_=True),  # No mixing.
)
# The field validation split is too small for model selection, so the last epoch is kept.
default_hooks = dict(run_checkpoint=dict(select_by=None), train_accuracy=dict(image_count=64))
