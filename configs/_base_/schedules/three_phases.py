# `lr` is the peak of the schedule. The loss and the mixing are in the model's config.
optim_wrapper = dict(optimizer=dict(type="Lion", lr=3e-4, weight_decay=0.05))

# Each phase states only how it differs from those settings.
train_phases = [
    dict(
        name="warm-up",
        share=10,
        lr_factor=1 / 3,
        final_lr_factor=1,
        weight_decay_factor=0.2,
        batch_augments=[],
        freeze_mamba=True,
    ),
    dict(name="joint", share=70, final_lr_factor=1 / 30, curve="cosine"),
    dict(
        name="fine-tune",
        share=20,
        lr_factor=1 / 30,
        layer_decay=0.8,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1),
        batch_augments=[],
    ),
]

train_cfg = dict(by_epoch=True, max_epochs=100, val_interval=1)
val_cfg = dict(type="AutocastValLoop")
test_cfg = dict(type="AutocastTestLoop")
auto_scale_lr = dict(base_batch_size=32)
