"""Read and write photographs."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps

from divergia.cli.options import Source


def read_image(path: Path) -> NDArray[np.uint8]:
    """Return upright sRGB pixels, with a fourth channel if the image has transparency."""
    with Source(path).parsing("image"), Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):
        # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError(f"{path} has 32-bit samples with no fixed white; save it with 8 or 16")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    profile = image.info.get("icc_profile")
    if profile and image.mode in (mode, "CMYK"):
        srgb = ImageCms.createProfile("sRGB")
        try:
            converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode)
        except ImageCms.PyCMSError as error:
            raise ValueError(f"{path} has a damaged colour profile: {error}") from None
        return np.asarray(converted)
    return np.asarray(image.convert(mode))


def write_image(pixels: NDArray[np.uint8], path: Path) -> None:
    """Write pixels in the format that the suffix names."""
    lossy = path.suffix.lower() in (".jpg", ".jpeg", ".webp")
    options: dict[str, Any] = {"quality": 95} if lossy else {}
    Image.fromarray(pixels).save(path, **options)
