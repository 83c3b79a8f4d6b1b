_base_ = "plantvillage_tomato5.py"

data_root = ["data/plantvillage", "data/plantdoc"]
unknown_root = ["data/out-of-scope/lab", "data/out-of-scope/field"]
downloads = {"plantdoc": data_root[1], "out-of-scope": "data/out-of-scope"}

train_pipeline = [
    dict(type="LoadPhoto", min_side=320),
    dict(type="ComposeScene", prob=0.5, scale=(0.4, 1.15)),
    dict(type="RandomRotateScale", size=224, scale=(0.85, 1.5), shift=0.12, stretch=1.35),
    dict(type="RandomFlip", prob=0.5),
    dict(type="RandomLight", prob=0.8),
    dict(type="RandomShadow", prob=0.2),
    dict(type="RandomFocus", prob=0.3),
    dict(type="RandomOcclusion", prob=0.3),
    dict(type="PackInputs"),
]

# Training zooms in by 14% on average, so this size gives whole frames the same scale.
test_pipeline = [
    dict(type="LoadPhoto", min_side=512),
    dict(type="ResizeFrame", size=256),
    dict(type="PackInputs", meta_keys=["sample_idx", "img_path", "root"]),
]

# 20% of PlantDoc's training split is used for validation: calibration needs 40 images.
data_options = dict(data_root=data_root, domains=["lab", "field"], val_fraction=0.2)
train_dataloader = dict(
    dataset=dict(
        data_options,
        type="MixedLeafDataset",
        repeats=(1, 6),
        unknown_root=unknown_root,
        unknown_domains=["lab", "field"],
        unknown_repeats=(2, 2),
        no_leaf=200,
        pipeline=train_pipeline,
    )
)
val_dataloader = dict(dataset=dict(data_options, pipeline=test_pipeline))
test_dataloader = val_dataloader
