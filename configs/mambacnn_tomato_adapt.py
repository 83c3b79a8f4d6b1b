# Adapt the default model to about 100 of your own images: pass them as --data-root.
_base_ = "dinov2_tomato_field.py"

load_from = "dinov2-efficientnet_1xb32_field-tomato11"
compare_with_start = True

# Only the last linear layer is trained. It rehearses stored features, so absent classes are kept.
model = dict(head=dict(rehearse=True, bag_size=0, token_drop_rate=0.0))
frozen = ["backbone", "head.branches", "head.wide_fc"]
train_phases = [dict(name="adapt", final_lr_factor=1 / 30, curve="cosine", freeze=frozen)]
optim_wrapper = dict(optimizer=dict(lr=3e-3, weight_decay=0.0))
train_cfg = dict(max_epochs=8, val_interval=8)
custom_hooks = [dict(type="FeatureCacheHook")]
default_hooks = dict(calibration=dict(type="CalibrationHook", _delete_=True))

# A class directory that the model lacks becomes a new class.
data_options = dict(
    data_root="data/greenhouse", domains=["field"], classes="extend", val_fraction=0.1
)
views = [
    dict(name="plain", transforms=[_base_.load, _base_.resize]),
    dict(name="augmented", transforms=_base_.augment, count=2),
]
train_dataloader = dict(
    batch_size=16,
    dataset=dict(data_options, unknown_root=[], no_leaf=0, views=views),
    sampler=dict(type="DefaultSampler", shuffle=True, _delete_=True),
)
val_dataloader = test_dataloader = dict(dataset=data_options)
