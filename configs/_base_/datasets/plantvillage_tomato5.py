data_root = "data/plantvillage"
# Downloaded from the publisher if a dataset reads this directory and it is missing.
downloads = dict(plantvillage=data_root)

# Mixing needs `num_classes`. The runner sets it, and the head's, from the data.
data_preprocessor = dict(
    num_classes=5, mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True
)

pack = dict(type="PackInputs", meta_keys=["sample_idx", "img_path", "root"])
train_pipeline = [
    dict(type="LoadPhoto", min_side=256),
    dict(type="RandomRotateScale", size=224),
    dict(type="RandomFlip", prob=0.5),
    pack,
]
test_pipeline = [dict(type="LoadPhoto"), dict(type="ResizeFrame", size=224), pack]

# With num_workers=False and persistent_workers=None, MambaRunner chooses the number of workers for
# the machine and keeps them across epochs. Any other runner uses no workers.
train_dataloader = dict(
    batch_size=32,
    num_workers=False,
    persistent_workers=None,
    dataset=dict(
        type="TomatoLeafDataset", data_root=data_root, split="train", pipeline=train_pipeline
    ),
    sampler=dict(type="DefaultSampler", shuffle=True),
)
val_dataloader = dict(
    batch_size=16,
    num_workers=False,
    persistent_workers=None,
    dataset=dict(
        type="TomatoLeafDataset", data_root=data_root, split="val", pipeline=test_pipeline
    ),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], split="test"))

val_evaluator = dict(type="LeafMetric")
test_evaluator = dict(type="LeafMetric", detailed=True)
