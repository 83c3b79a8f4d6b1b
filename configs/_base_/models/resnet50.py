model = dict(
    type="ImageClassifier",
    backbone=dict(type="TimmFeatures", model_name="resnet50.a1_in1k", pretrained=True),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="CalibratedClsHead",
        num_classes=5,
        in_channels=2048,
        loss=dict(type="SoftmaxFocalLoss"),
    ),
    train_cfg=dict(augments=dict(type="MambaMix", alpha=0.8)),
)
