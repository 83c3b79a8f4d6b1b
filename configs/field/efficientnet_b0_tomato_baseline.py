# Ordinary fine-tuning on the field recipe's images, with the top probability as its confidence.
_base_ = "../efficientnet_b0_tomato.py"

downloads = dict(plantdoc="data/plantdoc")
data_options = dict(
    data_root=["data/plantvillage", "data/plantdoc"], domains=["lab", "field"], val_fraction=0.2
)
train_pipeline = [
    dict(type="LoadPhoto", min_side=320),
    dict(type="RandomResizedCrop", scale=224, crop_ratio_range=(0.35, 1.0)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="ColorJitter", brightness=0.3, contrast=0.3, saturation=0.3),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    dataset=dict(data_options, type="MixedLeafDataset", repeats=(1, 5), pipeline=train_pipeline)
)
val_dataloader = test_dataloader = dict(dataset=data_options)

model = dict(head=dict(loss=dict(type="CrossEntropyLoss")), train_cfg=dict(_delete_=True))
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.01, fused=True))
train_phases = [dict(name="fine-tune", final_lr_factor=0.0, curve="cosine")]
default_hooks = dict(calibration=None)
train_cfg = dict(max_epochs=3, val_interval=3)
