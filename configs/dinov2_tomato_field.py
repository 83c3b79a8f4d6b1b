# The default model, for eleven conditions: frozen DINOv2-S and EfficientNet-B0 features with
# attention pooling. It has no Mamba block.
_base_ = ["_base_/datasets/field_tomato11.py", "_base_/default_runtime.py"]

# Only `backbone.cnn` matches this checkpoint. DINOv2 starts from timm's weights.
load_from = "mamba-cnn_1xb32_field-tomato5"
vit = dict(type="TimmFeatures", model_name="vit_small_patch14_dinov2.lvd142m", img_size=224)
cnn = dict(type="TimmFeatures", model_name="tf_efficientnet_b0.ns_jft_in1k")

model = dict(
    type="RegionClassifier",
    img_size=224,
    grid_size=3,
    wide_threshold=0.2,
    backbone=dict(type="ParallelBackbone", branches=dict(vit=vit, cnn=cnn)),
    head=dict(
        type="AttentionPoolClsHead",
        num_classes=11,
        class_names=_base_.classes,
        in_channels=(384, 1280),
        branch_weights=(0.65, 0.35),
        unknown_output=True,
        memory_size=64,
        token_drop_rate=0.6,
        bag_size=8,
        tiled_healthy_bias=1.5,
        tiled_logit_scale=1.2,
        # benchmarks/field.py fits these two on sources that its training runs leave out.
        temperature=1.025,
        threshold=0.5,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
    ),
)

optim_wrapper = dict(optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05))
train_phases = [dict(name="head", final_lr_factor=0.003, curve="cosine", freeze=["backbone"])]
train_cfg = dict(by_epoch=True, max_epochs=5, val_interval=5)
val_cfg = dict(type="AutocastValLoop")
test_cfg = dict(type="AutocastTestLoop")
auto_scale_lr = dict(base_batch_size=32)

custom_hooks = [dict(type="FeatureCacheHook", directory="data/feature-cache")]
# The validation split has only lab images, so it neither calibrates nor selects the model.
default_hooks = dict(
    calibration=None,
    run_checkpoint=dict(select_by=None),
    train_accuracy=dict(image_count=0),
    logger=dict(interval=50),
)
