model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="TimmFeatures",
        model_name="vit_base_patch16_224.augreg2_in21k_ft_in1k",
        pretrained=True,
    ),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="CalibratedClsHead", num_classes=5, in_channels=768, loss=dict(type="SoftmaxFocalLoss")
    ),
    train_cfg=dict(augments=dict(type="MambaMix", alpha=0.8)),
)
