"""From an image's file to its pixels, as a person would see them."""

import io
import math
import warnings

from PIL import Image, ImageOps, UnidentifiedImageError

from finetune_trainer.data.errors import bad

MAX_IMAGE_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_BYTE_OF_16_BITS = 1 / 257


def check_image(subject: str, file: bytes, most_pixels: int | None) -> tuple[bytes, tuple[int, int]]:
    """The file to keep, which is scaled down to `most_pixels`, and its width and height."""
    try:
        image = _open(file)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        if image.mode in ("I", "F"):
            raise bad(f"{subject} has 32 bits for a pixel, of no known range. Save it with 8 or 16.")
        if image.format == "TIFF" and image.n_frames > 1:
            raise bad(f"{subject} has {image.n_frames} pages. Save each as an image of its own.")
        pixels = _upright_in_rgb(image)
    except Image.DecompressionBombError:
        raise bad(f"{subject} has more than {MAX_IMAGE_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise bad(f"{subject} is no {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} file. Convert it to one.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise bad(f"{subject} is damaged: {error}. Copy it again, or remove the row.") from error
    if not most_pixels or pixels.width * pixels.height <= most_pixels:
        return file, pixels.size
    scale = math.sqrt(most_pixels / (pixels.width * pixels.height))
    pixels = pixels.resize([max(1, int(side * scale)) for side in pixels.size], Image.Resampling.LANCZOS)
    pixels.save(smaller := io.BytesIO(), "JPEG" if image.format in ("JPEG", "MPO") else "PNG", quality=95)
    return smaller.getvalue(), pixels.size


def pixels_of(file: bytes) -> Image.Image:
    """The upright RGB image in a file that has passed `check_image`."""
    return _upright_in_rgb(_open(file))


def _open(file: bytes) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(file), formats=_FORMATS)


def _upright_in_rgb(image: Image.Image) -> Image.Image:
    """A plain conversion would leave a photo on its side, show what is transparent, and clip 16 bits to white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value * _BYTE_OF_16_BITS).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
