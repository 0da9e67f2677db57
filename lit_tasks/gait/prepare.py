"""Making and aligning silhouettes ahead of training."""

import logging
from pathlib import Path

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.cache import node_lock, path_digest
from lit_tasks.core.io.folders import image_names
from lit_tasks.core.io.video import is_video_name
from lit_tasks.core.predictor import check_counts
from lit_tasks.gait.formats.silhouettes import Conversion
from lit_tasks.gait.formats.store import is_store, open_store, store_header, write_store
from lit_tasks.gait.formats.tree import first_sequence
from lit_tasks.gait.formats.videos import VideoConversion

log = logging.getLogger(__name__)


def pack_silhouettes(
    input: Path,
    output: Path,
    frame_size: int = 64,
    align: bool = True,
    modality: int | None = None,
    remove_specks: bool | None = None,
    segmenter: str | None = None,
    segmenter_weights: Path | None = None,
    stride: int = 1,
) -> None:
    """Align silhouettes, or those of videos, into one store. If it is stopped, run it again.

    Args:
        input: A folder of <subject>/<type>/<view>/ with images or a .pkl in each. Or one of
            videos, as <subject>/<sequence>.mp4 or <subject>/<type>/<view>.mp4.
        output: The store's folder, to give as data.root.
        frame_size: The height and width of an aligned frame.
        align: false for frames that are aligned already, as GREW's and most .pkl files are.
        modality: Which of several .pkl files in a folder to use, in name order from 0.
        remove_specks: Whether to clear small, stray pieces from each frame before aligning it.
            By default it does, unless align is false.
        segmenter: For videos from a camera that moves, a model that finds people, as in predict.
        segmenter_weights: Mask R-CNN's weights as a file, in place of the download.
        stride: Take every n-th frame of a video.
    """
    if not input.is_dir():
        raise InputError(f"There is no folder {input}. Set --input to the subjects' folder.")
    if output.resolve().is_relative_to(input.resolve()):
        raise InputError(f"{output} lies in the data's own folder. Choose another --output.")
    if remove_specks is None:
        remove_specks = store_header(output)["remove_specks"] if is_store(output) else align
    check_counts(stride=stride)
    conversion: Conversion | VideoConversion = Conversion(
        frame_size, align, modality, remove_specks
    )
    if videos := image_names(input, wanted=is_video_name):
        if first_sequence(input):
            log.warning(f"Taking the folders of frames, and not the videos {some_of(videos, 3)}.")
        else:
            conversion = VideoConversion(frame_size, segmenter, segmenter_weights, stride)
    folders, stamps = conversion.survey(input)
    with node_lock(f"prepare-{path_digest(output)}"):
        write_store(output, frame_size, folders, stamps, conversion.frames_of, remove_specks)
    lengths = open_store(output).lengths
    log.info(f"{output} has {len(lengths):,} sequences of {lengths.sum():,} frames.")
