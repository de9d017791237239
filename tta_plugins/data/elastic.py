"""ImageNet-C's elastic transform (Hendrycks and Dietterich, 2019). The imagecorruptions package has another."""

import numpy as np

# By severity, in pixels: the strength and the smoothing of a random field, and how far a random affine map reaches.
_SEVERITIES = 244 * np.array(
    [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]
)


def elastic_transform(pixels: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    from scipy import ndimage

    strength, smoothing, reach = _SEVERITIES[severity - 1]
    shape = pixels.shape[:2]
    corners = np.array(shape) // 2 + min(shape) // 3 * np.array([(1, 1), (1, -1), (-1, -1)])
    moved = corners + rng.uniform(-reach, reach, corners.shape)
    back = np.linalg.solve(np.column_stack([moved, np.ones(3)]), corners).T  # from a moved point to where it was
    field = ndimage.gaussian_filter(rng.uniform(-1, 1, (2, *shape)), (0, smoothing, smoothing), truncate=3)
    places = np.indices(shape) + strength * field

    def warp(channel: np.ndarray) -> np.ndarray:
        affine = ndimage.affine_transform(channel.astype(float), back, order=1, mode="mirror")
        return ndimage.map_coordinates(affine, places, order=1, mode="reflect")

    return np.stack([warp(pixels[..., channel]) for channel in range(3)], axis=2).clip(0, 255).astype(np.uint8)
