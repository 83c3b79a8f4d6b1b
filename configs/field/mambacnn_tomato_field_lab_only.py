# The field recipe without field images, in training or as backgrounds.
_base_ = "../mambacnn_tomato_field.py"

lab = dict(data_root="data/plantvillage")
train_dataloader = dict(dataset=dict(lab, unknown_root=[], no_leaf=0))
val_dataloader = test_dataloader = dict(dataset=lab)
model = dict(head=dict(unknown_output=False))
