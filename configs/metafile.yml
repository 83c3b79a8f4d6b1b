# Written by tools/zoo_tables.py.
Collections:
- Name: Mamba-CNN
  README: README.md
Models:
- Name: mamba-cnn_1xb32_plantvillage-tomato5
  In Collection: Mamba-CNN
  Config: configs/mambacnn_tomato.py
  Metadata:
    Parameters: 6783401
    FLOPs: 737022890
    Epochs: 30
    Training Data: 4553 images
    Notes:
    - Shortened schedule, 30 of 100 epochs.
  Results:
  - Task: Image Classification
    Dataset: PlantVillage subset
    Metrics:
      Top 1 Accuracy: 98.54
  Weights: mambacnn://mamba-cnn_1xb32_plantvillage-tomato5
- Name: efficientnet-b0_1xb32_plantvillage-tomato5
  In Collection: Mamba-CNN
  Config: configs/efficientnet_b0_tomato.py
  Metadata:
    Parameters: 4013953
    FLOPs: 384541152
    Epochs: 30
    Training Data: 4553 images
    Notes:
    - Shortened schedule, 30 of 100 epochs.
  Results:
  - Task: Image Classification
    Dataset: PlantVillage subset
    Metrics:
      Top 1 Accuracy: 98.77
  Weights: mambacnn://efficientnet-b0_1xb32_plantvillage-tomato5
- Name: resnet50_1xb32_plantvillage-tomato5
  In Collection: Mamba-CNN
  Config: configs/resnet50_tomato.py
  Metadata:
    Parameters: 23518277
    FLOPs: 4087146496
    Epochs: 3
    Training Data: 1141 images
    Notes:
    - Shortened schedule, 3 of 100 epochs.
    - Trained on 25% of the training split.
    - No weights are published. Train the config.
  Results:
  - Task: Image Classification
    Dataset: PlantVillage subset
    Metrics:
      Top 1 Accuracy: 80.52
  Weights: null
- Name: vit-base-p16_1xb32_plantvillage-tomato5
  In Collection: Mamba-CNN
  Config: configs/vit_base_tomato.py
  Metadata:
    Parameters: 85802501
    FLOPs: 17563064064
    Epochs: 1
    Training Data: 1141 images
    Notes:
    - Shortened schedule, 1 of 100 epochs.
    - Trained on 25% of the training split.
    - No weights are published. Train the config.
  Results:
  - Task: Image Classification
    Dataset: PlantVillage subset
    Metrics:
      Top 1 Accuracy: 94.48
  Weights: null
- Name: vision-mamba_1xb32_plantvillage-tomato5
  In Collection: Mamba-CNN
  Config: configs/vision_mamba_tomato.py
  Metadata:
    Parameters: 1704965
    FLOPs: 351183104
    Epochs: 10
    Training Data: 1141 images
    Notes:
    - Shortened schedule, 10 of 100 epochs.
    - Trained on 25% of the training split.
    - No weights are published. Train the config.
  Results:
  - Task: Image Classification
    Dataset: PlantVillage subset
    Metrics:
      Top 1 Accuracy: 82.44
  Weights: null
- Name: vision-mamba-18m_1xb32_plantvillage-tomato5
  In Collection: Mamba-CNN
  Config: configs/vision_mamba_18m_tomato.py
  Metadata:
    Parameters: 17487365
    FLOPs: 3538163840
    Epochs: 2
    Training Data: 1141 images
    Notes:
    - Shortened schedule, 2 of 100 epochs.
    - Trained on 25% of the training split.
    - No weights are published. Train the config.
  Results:
  - Task: Image Classification
    Dataset: PlantVillage subset
    Metrics:
      Top 1 Accuracy: 60.2
  Weights: null
- Name: mamba-cnn_1xb32_field-tomato5
  In Collection: Mamba-CNN
  Config: configs/mambacnn_tomato_field.py
  Metadata: {}
  Results:
  - Task: Image Classification
    Dataset: PlantDoc subset
    Metrics:
      Top 1 Accuracy: 79.55
  Weights: mambacnn://mamba-cnn_1xb32_field-tomato5
- Name: dinov2-efficientnet_1xb32_field-tomato11
  In Collection: Mamba-CNN
  Config: configs/dinov2_tomato_field.py
  Metadata: {}
  Results:
  - Task: Image Classification
    Dataset: Field sources left out of training, eleven classes
    Metrics:
      Top 1 Accuracy: 54.53
  Weights: mambacnn://dinov2-efficientnet_1xb32_field-tomato11
