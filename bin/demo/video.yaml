datasets:
- {name: camcorder, path: media/camcorder, source: local, modality: video, media_type: real}
- {name: animator, path: media/animator, source: local, modality: video, media_type: synthetic}
- {name: face-swap, path: media/face-swap, source: local, modality: video, media_type: semisynthetic}
- {name: game-engine, path: media/game-engine, source: local, modality: video, media_type: rendered}
- {name: camcorder-holdout-a, path: media/camcorder-holdout-a, source: local, modality: video, media_type: real}
- {name: animator-holdout-a, path: media/animator-holdout-a, source: local, modality: video, media_type: synthetic}
