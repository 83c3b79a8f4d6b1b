model = dict(
    type="ImageClassifier",
    backbone=dict(type="VisionMamba", arch="branch"),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="CalibratedClsHead", num_classes=5, in_channels=256),
)
