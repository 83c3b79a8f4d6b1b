# Adapt the five-class model to about 100 of your own images: pass them as --data-root.
_base_ = "../mambacnn_tomato_field.py"

load_from = "mamba-cnn_1xb32_field-tomato5"
compare_with_start = True

# Only the head learns, and it rehearses its stored features, so that no class is forgotten.
model = dict(head=dict(rehearse=True, loss=dict(_delete_=True, type="CrossEntropyLoss")))
optim_wrapper = dict(optimizer=dict(lr=3e-3, weight_decay=0.0))
train_phases = [
    dict(name="adapt", final_lr_factor=1 / 30, curve="cosine", freeze=["backbone", "neck"])
]
train_cfg = dict(max_epochs=25, val_interval=25)

data_options = dict(data_root="data/greenhouse", domains=["field"], val_fraction=0.1)
train_pipeline = [
    dict(type="LoadPhoto", min_side=320),
    dict(type="RandomRotateScale", size=256, scale=(0.9, 1.2)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    batch_size=16,
    dataset=dict(data_options, type="TomatoLeafDataset", pipeline=train_pipeline, _delete_=True),
)
val_dataloader = test_dataloader = dict(dataset=data_options)
