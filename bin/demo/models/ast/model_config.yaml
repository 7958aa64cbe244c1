name: ast
modality: audio
preprocessing:
  log_mel: {bins: 36, frames: 66, mean: -6.0, std: 9.0}
