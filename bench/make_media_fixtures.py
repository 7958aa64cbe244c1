"""Writes engine/tests/fixtures/media: ordinary files, and the inputs that Pillow, PyAV and OpenCV make of them.

Usage: make_media_fixtures.py
"""

import base64
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from PIL import Image

import fixtures
import peer

OUT = Path(__file__).parent.parent / "engine" / "tests" / "fixtures" / "media"
SIZE = [12, 16]
FRAMES = 4
RATES = [None, 7]
H264 = "-c:v libx264 -pix_fmt yuv420p"
VIDEOS = {
    "h264.mp4": H264,
    "h264-709.mov": "-vf scale=out_color_matrix=bt709 -colorspace bt709 " + H264,
    "h264-full-range.mkv": "-c:v libx264 -pix_fmt yuvj420p",
    "h265.mp4": "-c:v libx265 -x265-params log-level=none -pix_fmt yuv420p",
    "h265-10-bit.mp4": "-c:v libx265 -x265-params log-level=none -pix_fmt yuv420p10le",
    "vp9.webm": "-c:v libvpx-vp9 -pix_fmt yuv420p",
    "mpeg4.avi": "-c:v mpeg4",
    "variable-rate.mp4": "-vf select='lt(n,2)+gt(n,9)*not(mod(n,2))' -fps_mode vfr " + H264,
    "two-frames.mp4": "-frames:v 2 " + H264,
}


def pictures() -> None:
    pixels = cv2.resize(fixtures.scene(1)[:400, :400], (43, 30), interpolation=cv2.INTER_AREA)
    colour, clear = Image.fromarray(pixels), Image.fromarray(np.dstack([pixels, pixels[::-1, :, 0]]))
    turned = Image.Exif()
    turned[274] = 6
    files: list[tuple[str, Any, dict[str, Any]]] = [
        ("progressive.jpg", colour, {"progressive": True}),
        ("grey.jpg", colour.convert("L"), {}),
        ("cmyk.jpg", colour.convert("CMYK"), {}),
        ("422.jpg", colour, {"subsampling": 1}),
        ("turned.jpg", colour, {"exif": turned}),
        ("palette.png", colour.quantize(20), {"transparency": 3}),
        ("alpha.png", clear, {}),
        ("grey-alpha.png", clear.convert("LA"), {}),
        ("one-bit.png", colour.convert("1"), {}),
        ("grey-16.png", Image.fromarray(pixels[..., 0].astype(np.uint16) * 2), {}),
        ("lossy.webp", colour, {}),
        ("lossless.webp", clear, {"lossless": True}),
        ("alpha.webp", clear, {}),
        ("animated.gif", colour, {"save_all": True, "append_images": [colour.rotate(90)]}),
        ("plain.bmp", colour, {}),
        ("palette.bmp", colour.quantize(20), {}),
        ("lzw.tiff", colour, {"compression": "tiff_lzw"}),
        ("cmyk.tiff", colour.convert("CMYK"), {"compression": "tiff_deflate"}),
        ("really-png.jpg", colour, {"format": "png"}),
    ]
    for name, picture, options in files:
        picture.save(OUT / name, **options)
    cv2.imwrite(str(OUT / "colour-16.png"), pixels.astype(np.uint16) * 250)


def videos() -> None:
    def ffmpeg(options: str, name: str) -> None:
        subprocess.run(["ffmpeg", "-v", "error", *options.split(), "-bitexact", name], cwd=OUT, check=True)

    for name, options in VIDEOS.items():
        ffmpeg(f"-f lavfi -i testsrc2=size=64x48:rate=30:duration=0.8 {options}", name)
    ffmpeg("-i h264.mp4 -c copy -metadata:s:v rotate=90", "rotated.mp4")
    with av.open(OUT / "rotated.mp4") as video:
        assert next(video.decode(video=0)).rotation != 0


def encoded(planes: Any) -> str:
    return base64.b64encode(np.moveaxis(planes, -3, -1).tobytes()).decode()


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    pictures()
    stills = {path.name: encoded(peer.preprocess(path, SIZE)) for path in sorted(OUT.iterdir())}
    videos()
    names = [*VIDEOS, "rotated.mp4"]
    clips = {name: [encoded(peer.watch(OUT / name, SIZE, FRAMES, rate)) for rate in RATES] for name in names}
    (OUT / "expected.json").write_text(json.dumps({"pictures": stills, "videos": clips}) + "\n")


if __name__ == "__main__":
    main()
