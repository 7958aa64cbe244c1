datasets:
- {name: singers, path: media/singers, source: local, modality: audio, media_type: real}
- {name: vocoder, path: media/vocoder, source: local, modality: audio, media_type: synthetic}
- {name: singers-holdout-a, path: media/singers-holdout-a, source: local, modality: audio, media_type: real}
- {name: vocoder-holdout-a, path: media/vocoder-holdout-a, source: local, modality: audio, media_type: synthetic}
