name: frames-resnet
modality: video
preprocessing:
  resize: [32, 32]
  num_frames: 4
  normalize:
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
