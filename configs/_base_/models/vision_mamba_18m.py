model = dict(
    type="ImageClassifier",
    backbone=dict(type="VisionMamba", arch="18m"),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="CalibratedClsHead", num_classes=5, in_channels=640, loss=dict(type="SoftmaxFocalLoss")
    ),
    train_cfg=dict(augments=dict(type="MambaMix", alpha=0.8)),
)
