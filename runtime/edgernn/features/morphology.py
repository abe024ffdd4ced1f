"""Dilation and connected components of small images. scipy.ndimage has both, but is too heavy for the runtime."""

import numpy as np


def dilate_image(image: np.ndarray, radius: int) -> np.ndarray:
    """Each pixel becomes the maximum of the square that extends `radius` pixels around it."""
    for _ in range(2):
        image = image.T.copy()  # whole rows are the fastest to shift
        covered_radius = 0
        while covered_radius < radius:
            shift = min(covered_radius + 1, radius - covered_radius)
            np.maximum(image[shift:], image[:-shift].copy(), out=image[shift:])
            np.maximum(image[:-shift], image[shift:].copy(), out=image[:-shift])
            covered_radius += shift
    return image


def label_components(mask: np.ndarray) -> np.ndarray:
    """A positive label for each 8-connected component of `mask`, and 0 elsewhere, by union-find on horizontal runs."""
    height, width = mask.shape
    padded = np.zeros((height, width + 2), bool)
    padded[:, 1:-1] = mask
    flat = padded.ravel()
    boundaries = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    starts, stops = boundaries[::2], boundaries[1::2]
    # The runs of the previous row that touch each run, diagonally too.
    first_neighbors = np.searchsorted(stops, starts - (width + 2)).tolist()
    neighbor_stops = np.searchsorted(starts, stops - (width + 2), "right").tolist()
    parents = list(range(len(starts)))

    def find_root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for run, (first_neighbor, neighbor_stop) in enumerate(zip(first_neighbors, neighbor_stops)):
        for neighbor in range(first_neighbor, neighbor_stop):
            parents[find_root(neighbor)] = run
    labels = np.zeros(mask.shape, np.intp)
    labels[mask] = np.repeat([find_root(run) + 1 for run in range(len(starts))], stops - starts)
    return labels
