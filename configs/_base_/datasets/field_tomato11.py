_base_ = "plantvillage_tomato5.py"

classes = [
    "healthy",
    "early_blight",
    "late_blight",
    "leaf_mold",
    "septoria_leaf_spot",
    "bacterial_spot",
    "yellow_leaf_curl",
    "spider_mites",
    "mosaic_virus",
    "powdery_mildew",
    "leaf_miner",
]
data_root = ["data/plantvillage", "data/field-tomato11/lab", "data/field-tomato11/field"]
downloads = {"field-tomato11": "data/field-tomato11"}

load = dict(type="LoadPhoto", min_side=448)
resize = dict(type="ResizeFrame", size=224)
flip = dict(type="RandomFlip", prob=0.5)
warp = dict(type="RandomRotateScale", size=224, scale=(0.85, 1.7), shift=0.12, stretch=1.4)
photometric = [
    dict(type="RandomLight", prob=0.8),
    dict(type="RandomShadow", prob=0.2),
    dict(type="RandomFocus", prob=0.2),
    dict(type="RandomCompression", prob=0.3),
]
augment = [load, warp, flip, *photometric]
zoom_in = [load, dict(warp, scale=(1.0, 2.8), shift=0.3), flip, *photometric]
zoom_out = [load, dict(warp, scale=(0.25, 0.4), shift=0.3), *photometric]
scene = [load, dict(type="ComposeScene", prob=1.0, scale=(0.6, 1.2)), *augment[1:]]
cell = [dict(warp, size=80, scale=(1.0, 1.6)), photometric[0]]
grid = [load, dict(type="RepeatInGrid", transforms=cell), resize]
rare = classes[5:]
views = [
    dict(name="plain", transforms=[load, resize], pools=["field", "unknown"]),
    dict(name="augmented", transforms=augment, pools=["field"]),
    dict(name="zoomed", transforms=zoom_in, pools=["field"], classes=["healthy"], count=2),
    dict(name="lab", transforms=[load, resize], pools=["lab"], classes=classes[:5], count=0.3),
    dict(name="lab", transforms=[load, resize], pools=["lab"], classes=rare, count=0.5),
    dict(name="scene", transforms=scene, pools=["lab"], classes=classes[:5], count=0.15),
    dict(name="scene", transforms=scene, pools=["lab"], classes=rare, count=0.7),
    dict(name="distant", transforms=zoom_out, pools=["field"], count=0.08, is_wide=True),
    dict(name="grid", transforms=grid, pools=["field", "lab"], count=0.025, is_wide=True),
    dict(name="augmented", transforms=augment, pools=["unknown"], count=0.5),
]

# Each of the 3 × 3 tiles of a test frame has the training size.
test_pipeline = [
    dict(type="LoadPhoto", min_side=672),
    dict(type="ResizeFrame", size=672),
    dict(type="PackInputs"),
]

# With val_fraction=0, every field image is used for training.
data_options = dict(
    data_root=data_root, domains=["lab", "lab", "field"], classes=classes, val_fraction=0
)
train_dataloader = dict(
    dataset=dict(
        data_options,
        type="MultiViewLeafDataset",
        unknown_root=["data/field-tomato11/other-crops"],
        unknown_domains=["field"],
        no_leaf=80,
        views=views,
        cache_size=8192,
        pipeline=[dict(type="PackInputs")],
    ),
    sampler=dict(
        type="BalancedDomainSampler",
        num_samples=8000,
        fractions=dict(lab=0.4, field=0.5, unknown=0.1),
        power=0.6,
        class_weights=dict(healthy=3),
    ),
)
val_dataloader = test_dataloader = dict(dataset=dict(data_options, pipeline=test_pipeline))
