"""NIfTI volumes, turned to one orientation."""

from pathlib import Path
from typing import Any

import numpy as np

from wingspan.data.media.picture import Picture, Revision, check_voxels

_MILLIMETRES = {1: 1000, 3: 0.001}  # By the header's code for metres and for microns.


def read_nifti(path: Path, revision: Revision) -> Picture:
    """Return the scaled values in the shape (x, y, z, channel), and their spacing."""
    import nibabel
    from nibabel.affines import voxel_sizes
    from nibabel.filebasedimages import ImageFileError
    from nibabel.orientations import OrientationError, apply_orientation, io_orientation
    from nibabel.spatialimages import HeaderDataError
    from numpy.lib.recfunctions import structured_to_unstructured

    try:
        volume: Any = nibabel.load(path)
        check_voxels(volume.shape)
        if len(volume.shape) < 3:
            raise ValueError(f"it has the shape {volume.shape}, and is no volume")
        if volume.get_data_dtype().names:  # Each voxel is RGB or RGBA.
            values = structured_to_unstructured(np.asarray(volume.dataobj))
        else:
            values = volume.get_fdata(dtype=np.float32)
        spacing = voxel_sizes(volume.affine) * _MILLIMETRES.get(volume.header["xyzt_units"] % 8, 1)
        # Scanners store the axes in any order and direction. For a file that does not say which,
        # the standard keeps them as they are, whereas nibabel's guess mirrors the first.
        if volume.header["sform_code"] or volume.header["qform_code"] or revision == 1:
            axes = io_orientation(volume.affine)
            values, spacing = apply_orientation(values, axes), spacing[np.argsort(axes[:, 0])]
    except (HeaderDataError, ImageFileError, OrientationError) as error:
        raise ValueError(str(error)) from error
    values = np.reshape(values, (*values.shape[:3], -1))  # Time points and vectors are channels.
    is_measured = np.isfinite(spacing).all() and spacing.min() > 0
    return Picture(values, spacing=tuple(spacing.tolist()) if is_measured else None)
