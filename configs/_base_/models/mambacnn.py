model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="MambaCNN",
        cnn=dict(type="TimmFeatures", model_name="efficientnet_b0.ra_in1k", pretrained=True),
        mamba=dict(type="VisionMamba", arch="branch", bidirectional=True, discretization="zoh"),
    ),
    neck=dict(type="DynamicFusion", in_channels=(1280, 256), out_channels=256),
    head=dict(
        type="CalibratedClsHead", num_classes=5, in_channels=256, loss=dict(type="SoftmaxFocalLoss")
    ),
    train_cfg=dict(augments=dict(type="MambaMix", alpha=0.8)),
)
