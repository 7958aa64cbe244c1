name: resnet
modality: image
dtype: float32
preprocessing:
  resize: [32, 32]
  normalize:
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
model: {num_classes: 3}
