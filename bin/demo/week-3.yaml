datasets:
- {name: camera, path: media/camera, source: local, modality: image, media_type: real}
- {name: upsampler, path: media/upsampler, source: local, modality: image, media_type: synthetic}
- {name: inpainter, path: media/inpainter, source: local, modality: image, media_type: semisynthetic}
- {name: camera-holdout-a, path: media/camera-holdout-a, source: local, modality: image, media_type: real}
- {name: inpainter-holdout-a, path: media/inpainter-holdout-a, source: local, modality: image, media_type: semisynthetic}
- {name: gasstation-week-2, path: media/gasstation-week-2, source: local, modality: image, media_type: synthetic}
- {name: gasstation-miners, path: station/image, source: local, modality: image, media_type: synthetic}
