import pickle
import shutil
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.distributed.utils import _to_kwargs

from lit_tasks.core import InputError
from lit_tasks.core.io.images import write_image
from lit_tasks.gait import GaitBase, GaitDataModule, GaitRecognition
from lit_tasks.gait.formats import silhouettes
from lit_tasks.gait.formats.layout import open_sequences
from lit_tasks.gait.preprocessing import align_silhouette
from lit_tasks.gait.sampling import SubjectSampler
from tests.gait.inputs import raw_frames
from tests.references import assert_digest, numbers


def figure(left, top, value=255):
    frame = np.zeros((240, 320), np.uint8)
    frame[top : top + 128, left : left + 40] = value
    return frame


@pytest.mark.parametrize(
    "frame", [figure(100, 30), figure(0, 0), figure(280, 112), figure(60, 9, 1)]
)
def test_a_figure_anywhere_is_scaled_to_the_height_and_centred(frame, tmp_path):
    write_image(tmp_path / "1.png", frame)
    expected = np.zeros((64, 64), bool)
    expected[:, 22:42] = True
    assert np.array_equal(silhouettes.Conversion(64).frames_of(tmp_path)[0][0] > 127, expected)


def test_specks_can_be_removed_and_a_broken_figure_stays_whole(tmp_path):
    clean = figure(100, 60)
    clean[40:54, 110:130] = 255
    clean[110:135] = 0
    specked = clean.copy()
    specked[2:5, 300:303] = specked[230:234, 10:14] = 255
    write_image(tmp_path / "data/a/walk/000/1.png", specked)

    def read(remove_specks):
        return open_sequences(tmp_path / "data", 64, None, remove_specks).read(0, 0)

    assert np.array_equal(read(True), align_silhouette(clean))
    assert not np.array_equal(read(False), align_silhouette(clean))


def test_aligned_frames_equal_opengaits():
    aligned = torch.tensor(np.array(list(map(align_silhouette, raw_frames()))))
    assert_digest(aligned, numbers("gait", "OpenGait")["aligned"], tolerance=1e-3)


def test_a_frame_with_only_specks_is_dropped():
    frame = np.zeros((240, 320), np.uint8)
    frame[5:11, 5:11] = 255
    assert align_silhouette(frame) is None


def test_alignment_is_cached_outside_the_data_and_redone_when_it_changes(
    tiny, tmp_path, monkeypatch
):
    root = shutil.copytree(tiny["gait"], tmp_path / "data")
    files = sorted(root.rglob("*"))
    first = silhouettes.read_silhouettes(root, silhouettes.Conversion(64))
    assert sorted(root.rglob("*")) == files
    with monkeypatch.context() as patch:
        patch.delattr(silhouettes, "align_silhouette")
        assert silhouettes.read_silhouettes(root, silhouettes.Conversion(64)).path == first.path
    assert len(pickle.dumps(first)) < first.path.stat().st_size / 100

    write_image(root / "001/nm-01/020/001.png", figure(100, 30))
    write_image(root / "001/nm-01/020/gei.png", figure(100, 30))
    second = silhouettes.read_silhouettes(root, silhouettes.Conversion(64))
    assert np.array_equal(second.read(0, 0), align_silhouette(figure(100, 30)))
    assert second.path.read_bytes()[64 * 64 :] == first.path.read_bytes()[64 * 64 :]


def test_validation_subjects_are_unseen_and_batches_have_the_contracts_shape(tiny):
    data = GaitDataModule(tiny["gait"], val_subjects=["002", "007"], frames=7, batch_size=8)
    assert not {"002", "007"} & set(data.names)
    assert data.num_classes == 9
    clips, labels = next(iter(data.train_dataloader()))
    assert clips.shape == (8, 7, 64, 44)
    assert sorted(Counter(labels.tolist()).values()) == [4, 4]
    val = data.split("val")
    subjects, types, _ = val.sequences.keys[val.rows].T
    assert set(subjects) == {"002", "007"}
    assert np.array_equal(val.probe_gallery.roles["all"][1], types == "nm-01")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"val_subjects": ["nobody"]}, "nobody"),
        ({"val_subjects": 10}, "Lower data.val_subjects"),
        ({"gallery_types": ["bg-01"]}, "gallery_types"),
        ({"gallery_types": ["nm-01", "nm-02"]}, "leave probes"),
    ],
)
def test_an_impossible_protocol_is_refused(arguments, message, tiny):
    with pytest.raises(InputError, match=message):
        GaitDataModule(tiny["gait"], **arguments).setup("fit")


@pytest.mark.parametrize("seed", range(5))
def test_batches_have_p_subjects_with_k_sequences_on_any_number_of_ranks(seed):
    labels = np.random.default_rng(seed).integers(12, size=50)
    alone = list(SubjectSampler(labels, 4, 12, seed))
    for batch in np.reshape([draw.sample for draw in alone], (-1, 3, 4)):
        assert len(set(labels[batch[:, 0]])) == 3
        for group in batch:
            assert len(set(labels[group])) == 1
            assert len(set(group)) == min(4, np.sum(labels == labels[group[0]]))
    assert list(SubjectSampler(labels, 4, 12, seed, world_size=3, rank=1)) == alone[1::3]


def test_a_subject_is_reshaped_alike_in_all_clips_and_anew_at_each_step(tiny):
    data = GaitDataModule(tiny["gait"], 3, frame_size=32, reshape_subjects=0.08)
    batch = data.split("train")[0][0].expand(3, -1, -1, -1), torch.tensor([2, 5, 2])
    first, other, again = data.augment_batch(batch)[0]
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    data.load_state_dict({"seed": 0, "epoch": 0, "batches_done": 1})
    assert not torch.equal(first, data.augment_batch(batch)[0][0])
    data.reshape_subjects = 1e-9
    torch.testing.assert_close(data.augment_batch(batch)[0], batch[0] / 255, atol=1e-4, rtol=0)


def test_lengths_stay_on_the_host_when_ddp_moves_a_batch(tiny):
    data = GaitDataModule(tiny["gait"], 3, frames=(2, 5), batch_size=4, sequences_per_subject=2)
    batch, device = next(iter(data.train_dataloader())), torch.device("meta")
    data.trainer = Mock(lightning_module=GaitRecognition(GaitBase(width=8), 8))
    ((moved,),), _ = _to_kwargs(
        (data.transfer_batch_to_device(batch, device, 0),), {}, device, False
    )
    assert moved.clips.is_meta
    assert moved.lengths.tolist() == batch.lengths.tolist()
    data.trainer = Mock()
    assert data.transfer_batch_to_device(batch, device, 0).lengths is batch.lengths
